"""Benchmarks that a language model judges."""
