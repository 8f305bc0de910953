# RePOPE: POPE with corrected labels
_target_: lit_hallu.benchmarks.questions.repope.RepopeBenchmark
_arguments_:
  repope: [source, images, samplers, suffix, parser, max_new_tokens]
