# OPERA (Huang et al., 2024): beam search with an over-trust penalty and rollback
decoding:
  beams: 5
  candidates: 5  # for each beam; also the most rollbacks to one place
  scale: 50.0
  weight: 1.0
  patience: 15  # the paper's threshold r
  rollbacks: 30  # the most in one reply; our limit
