# LLaVA-Bench in the wild: answers that a judge rates beside GPT-4's
_target_: lit_hallu.benchmarks.judges.llava_bench.LlavaBench
_arguments_:
  llava_bench: [source, rules]
