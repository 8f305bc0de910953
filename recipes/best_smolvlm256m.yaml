# Our best on SmolVLM-256M: Distill, and with annotations tilt on top; needs data.root or data.images
defaults:
  - model: smolvlm256m
  - _self_
method: distill
then: tilt
caption:
  max_new_tokens: 128
tilt:
  strengths: [4, 8]
  pairs: 200
guard:
  min_recall: 0.9
