# Zero the attention heads that favour invented objects (Yang et al., 2025)
_target_: lit_hallu.methods.baselines.steering.HeadAblation
_arguments_:
  tune: [heads, control]
  data: [forget_samples]
