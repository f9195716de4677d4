"""Running a model inside another program."""
