"""The files that benchmarks and papers publish."""
