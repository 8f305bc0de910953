# Obliviate (Li et al., 2026): unlearn hallucinated spans in lm_head
_target_: lit_hallu.methods.obliviate.method.Obliviate
_arguments_:
  unlearn: [alpha, average, lr, eps, warmup, batch_size, chunk_tokens]
  data: [forget_samples, samples, questions, retain_ratio, retain, max_answer_tokens]
