# MMHal-Bench: answers that a judge rates
_target_: lit_hallu.benchmarks.judges.mmhal.MmhalBenchmark
_arguments_:
  mmhal: [source, prompt]
