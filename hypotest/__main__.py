"""`python -m hypotest`."""

from hypotest.cli import main

main()
