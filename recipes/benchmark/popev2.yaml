# POPEv2: an object in a photo, and blacked out
_target_: lit_hallu.benchmarks.questions.popev2.Popev2Benchmark
_arguments_:
  popev2: [source, suffix, max_new_tokens, threshold_pairs]
