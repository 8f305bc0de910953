"""Where in the model a hallucination arises: linear probes for any label, the logit lens, and language priors."""
