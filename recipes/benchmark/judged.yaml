# Two captions of each image, which a judge rates
_target_: lit_hallu.benchmarks.judges.captions.JudgedCaptions
