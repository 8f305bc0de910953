# Obliviate on SmolVLM-256M, tuned for a CPU; needs data.root
defaults:
  - model: smolvlm256m
  - _self_
method: obliviate
caption:
  max_new_tokens: 128
data:
  retain_ratio: 16
# Tuned on 650 training photos, which give about 110 steps. The total of the steps times lr sets how far the head moves.
unlearn:
  alpha: 0.5
  lr: 9.0e-5
  batch_size: 21
