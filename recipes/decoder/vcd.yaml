# VCD (Leng et al., 2024): contrast the image with a noised copy
decoding:
  alpha: 1.0
  beta: 0.1  # a token needs this share of the top probability
  noise_step: 500  # of 1,000
  temperature: 1.0  # 0 is greedy
