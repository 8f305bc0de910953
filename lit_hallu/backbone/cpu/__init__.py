"""Faster kernels for a frozen model on an x86 CPU. They compute what torch's own do, up to rounding."""
