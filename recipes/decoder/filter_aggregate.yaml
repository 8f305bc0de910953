# Self-Validation: drop doubtful sentences from several samples, and join the rest
