# DASH-B: yes/no questions on photos that are known to fool models
_target_: lit_hallu.benchmarks.questions.dash_b.DashB
_arguments_:
  dash_b: [source, parser, max_new_tokens]
