"""Other papers' decoders."""
