# POPE: yes/no questions about present and absent objects
_target_: lit_hallu.benchmarks.questions.pope.PopeBenchmark
_arguments_:
  pope: [source, images, samplers, suffix, parser, max_new_tokens]
