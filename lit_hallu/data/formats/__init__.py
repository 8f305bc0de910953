"""Readers for the layouts in which data sets are stored."""
