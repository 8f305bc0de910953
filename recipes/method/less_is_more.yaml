# Less-is-More (Yue et al., 2024): fine-tune without penalising the end token
_target_: lit_hallu.methods.baselines.less_is_more.LessIsMore
_arguments_:
  unlearn: [lr, warmup, batch_size]
  tune: [rank, scale, layers, micro_batch_size, max_samples]
  data: [forget_samples, retain, max_answer_tokens]
# What a recipe has set for another method does not carry over: null is the class's own default.
unlearn: {lr: null}
tune: {rank: null, scale: null}
trainer: {gradient_clip_val: 1.0}
