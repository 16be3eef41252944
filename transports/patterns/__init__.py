"""The exchanges that most programs need."""
