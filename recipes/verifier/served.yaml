# Yes/no questions to a model behind an OpenAI-compatible server
_target_: lit_hallu.checking.served.Served
_arguments_:
  verify: [threshold, fit, served_model, url, concurrency]
