# PAS: the first layer's attention on the reply so far, as the word is written
_target_: lit_hallu.checking.internal.Pas
_arguments_:
  verify: [threshold]
