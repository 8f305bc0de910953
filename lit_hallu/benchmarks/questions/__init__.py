"""Benchmarks of short questions."""
