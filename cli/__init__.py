"""The command line: flags in, and errors out without a traceback."""
