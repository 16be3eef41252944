"""Plans: exchanges that are matched, checked and compiled once, and then repeated."""
