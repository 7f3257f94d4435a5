"""The command line: arguments in, messages out. Progress goes to standard error, and results to standard output."""
