# AMBER: descriptions, and yes/no questions on objects, attributes and relations
_target_: lit_hallu.benchmarks.captions.amber.AmberBenchmark
_arguments_:
  amber: [source, images, parts, suffix, answer_tokens, parser, vectors, tagger]
