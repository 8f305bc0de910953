# VQA: open questions with short answers, to see whether a method costs general ability
_target_: lit_hallu.benchmarks.questions.vqa.Vqa
_arguments_:
  vqa: [source, images, max_photos, suffix, max_new_tokens]
