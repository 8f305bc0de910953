# Self-Validation: the sample whose objects are best verified
