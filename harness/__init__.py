"""Runs the real commands against a real broker, for the tests and the benchmarks."""
