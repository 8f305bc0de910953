"""Figures for reports and TensorBoard."""
