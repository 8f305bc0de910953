# MME: yes/no questions on perception and cognition
_target_: lit_hallu.benchmarks.questions.mme.MmeBenchmark
_arguments_:
  mme: [source, max_new_tokens, parser, parts]
