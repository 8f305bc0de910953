# The word's highest probability under the logit lens over the image
_target_: lit_hallu.checking.internal.InternalConfidence
_arguments_:
  verify: [threshold]
