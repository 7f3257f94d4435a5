"""`python -m hypotest`."""

from hypotest.cli.commands import main

main()
