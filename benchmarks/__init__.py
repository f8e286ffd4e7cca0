"""bertkit beside its peers. Run `python -m benchmarks.run --help`."""
