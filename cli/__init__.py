"""The command line: the table of commands, dispatch, and the console."""
