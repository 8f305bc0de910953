# A blind baseline: how often claims with these words were false
_target_: lit_hallu.checking.regressions.Wording
_arguments_:
  verify: [threshold, fit]
