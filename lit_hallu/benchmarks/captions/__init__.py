"""Benchmarks that score captions."""
