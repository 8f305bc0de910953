# CHAIR: absent objects of a word list in captions
_target_: lit_hallu.benchmarks.captions.chair.ChairBenchmark
