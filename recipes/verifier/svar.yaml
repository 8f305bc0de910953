# SVAR: the middle layers' attention on the image, as the word is written
_target_: lit_hallu.checking.internal.Svar
_arguments_:
  verify: [threshold, first_layer, last_layer]
