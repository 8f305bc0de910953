# HA-DPO (Zhao et al., 2023): DPO on truthful and hallucinating answers
_target_: lit_hallu.methods.baselines.hadpo.HaDpo
_arguments_:
  unlearn: [lr, warmup, batch_size]
  tune: [rank, scale, layers, micro_batch_size, beta, max_samples]
  data: [preferences, preference_images, forget_samples, max_answer_tokens]
# What a recipe has set for another method does not carry over: null is the class's own default.
unlearn: {lr: null, warmup: null}
tune: {rank: null, scale: null, beta: null}
trainer: {gradient_clip_val: 1.0}
