# How well each verifier tells true from hallucinated objects
_target_: lit_hallu.benchmarks.captions.verification.Verification
