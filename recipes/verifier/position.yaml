# The word's place in the text alone, as a baseline
_target_: lit_hallu.checking.internal.Position
_arguments_:
  verify: [threshold]
