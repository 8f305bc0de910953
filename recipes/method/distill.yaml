# Ours: teach the language model what the checker makes of its captions; every kind of claim, no labels
_target_: lit_hallu.methods.distill.Distill
_arguments_:
  distill: [strength, anchor, samples, max_photos]
  unlearn: [lr, warmup, batch_size]
  tune: [rank, scale, layers, micro_batch_size]
# What a recipe has set for another method does not carry over: null is the class's own default.
unlearn: {lr: null, batch_size: null}
tune: {rank: null, scale: null, layers: null}
guard: {share: null, max_images: null, max_repetition_rise: null}
trainer: {gradient_clip_val: 1.0}
