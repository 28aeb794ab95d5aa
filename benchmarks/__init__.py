"""Long learning runs and timings. docs/benchmarks.md has their commands and results."""
