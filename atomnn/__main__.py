"""`python -m atomnn`."""

from atomnn.cli import main

main()
