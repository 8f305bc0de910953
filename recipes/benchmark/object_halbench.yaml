# Object HalBench: CHAIR under eight prompts
_target_: lit_hallu.benchmarks.captions.object_halbench.ObjectHalBench
_arguments_:
  object_halbench: [source, lexicon]
