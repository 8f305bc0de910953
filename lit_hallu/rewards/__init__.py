"""Checked claims as a training signal for TRL: a reward for GRPO, and preference pairs for DPO."""
