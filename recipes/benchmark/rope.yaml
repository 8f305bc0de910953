# ROPE: the classes of five boxed objects
_target_: lit_hallu.benchmarks.questions.rope.RopeBenchmark
_arguments_:
  rope: [source, code, splits, modes, max_new_tokens]
