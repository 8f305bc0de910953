# Self-Validation of every claim on SmolVLM-256M, with the checker
defaults:
  - model: smolvlm256m
  - _self_
caption:
  max_new_tokens: 128
benchmarks: [chair]
decoder: filter_aggregate
sample:
  n: 4
extract:
  mode: open
aggregate:
  unit: claim
verify:
  threshold: 0.84  # from training photos: about the strictest that keeps as many true claims as greedy decoding makes
