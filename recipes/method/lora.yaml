# Obliviate's loss through LoRA on the language model
_target_: lit_hallu.methods.baselines.finetune.Lora
_arguments_:
  unlearn: [alpha, average, lr, warmup, batch_size]
  tune: [rank, scale, micro_batch_size]
  data: [forget_samples, samples, retain_ratio, retain, max_answer_tokens]
# What a recipe has set for another method does not carry over: null is the class's own default.
unlearn: {lr: null}
tune: {rank: null}
trainer: {gradient_clip_val: 1.0}
