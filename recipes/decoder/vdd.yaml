# VDD (Zhang et al., 2024): contrast the image with no image
decoding:
  alpha: 1.0
  beta: 0.2  # a token needs this share of the top probability
  blank: both  # none, unk, or the mean of both
  temperature: 1.0  # 0 is greedy
