"""Tailwise beside other model servers: `python -m benchmarks.peers`."""
