# HallusionBench: yes/no questions on charts and illusions, and on edited copies
_target_: lit_hallu.benchmarks.questions.hallusionbench.HallusionBench
_arguments_:
  hallusionbench: [source, images, parser, suffix, prompt, max_new_tokens]
