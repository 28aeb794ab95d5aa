"""The parts of the Python client."""
