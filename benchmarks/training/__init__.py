"""Training beside other libraries: `python -m benchmarks.training --help`."""
