# Steering (Rimsky et al., 2024): add the mean difference of truthful and hallucinating states
_target_: lit_hallu.methods.baselines.steering.Steering
_arguments_:
  tune: [strength, layer, control, max_samples]
  data: [preferences, preference_images, forget_samples, max_answer_tokens]
