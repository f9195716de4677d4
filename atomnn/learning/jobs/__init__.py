"""Learning for the user's own job: run it with the student, label what it met, and repeat until its answer stands."""
