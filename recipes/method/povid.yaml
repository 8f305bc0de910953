# POVID's second stage (Zhou et al., 2024): DPO that also rejects answers to a noised image
_target_: lit_hallu.methods.baselines.povid.Povid
_arguments_:
  unlearn: [lr, warmup, batch_size]
  tune: [rank, scale, layers, micro_batch_size, beta, noise_step, max_samples]
  data: [preferences, preference_images, forget_samples, max_answer_tokens]
# What a recipe has set for another method does not carry over: null is the class's own default.
unlearn: {lr: null, warmup: null}
tune: {rank: null, scale: null, beta: null, noise_step: null}
trainer: {gradient_clip_val: 1.0}
