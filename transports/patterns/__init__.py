"""The exchanges that most programs need, each as lists of views for a plan."""
