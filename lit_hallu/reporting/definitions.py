"""What the shipped scores mean. A benchmark's own `definitions` attribute adds to these, or replaces them."""

from typing import NamedTuple


class Definition(NamedTuple):
    label: str
    sentence: str
    better: str  # "higher", "lower", or "" if neither is


class Group(NamedTuple):
    """The scores whose keys start with one name."""

    title: str
    scores: dict[str, tuple[str, str, str]]
    main: int = 3  # how many of the first scores stand for the group
    beside: tuple[str, ...] = ()  # scores without which the main ones mislead
    ranked: bool = False  # whether the scores are of rivals, and so shown from the highest down


CHAIR_LIMIT = (
    "CHAIR sees only the classes of the word list. An invented object of any other kind, such as a tablecloth or a "
    "helmet, is not counted, and neither is a wrong colour, count or action."
)

_CAPTIONS = {
    "chair_i": ("CHAIR_I", "Of the mentions of listed classes, the percentage that the photo's labels lack.", "lower"),
    "chair_s": ("CHAIR_S", "The percentage of captions that name a listed class which the labels lack.", "lower"),
    "recall": ("Recall", "Of a photo's labelled classes, the percentage that its caption names.", "higher"),
    "precision": ("Precision", "Of the distinct classes that a caption names, the percentage labelled.", "higher"),
    "f1": ("F1", "The harmonic mean of precision and recall of the listed classes.", "higher"),
    "length": ("Words", "The mean number of words in a caption. Shorter captions make fewer mistakes.", ""),
    "repetition": ("Repetition", "The percentage of four-word runs that occurred earlier in the caption.", "lower"),
    "truncated": ("Cut off", "The percentage of captions that the token limit ended.", ""),
    "empty": ("Empty", "The percentage of captions without a word.", "lower"),
}
_CONTROLS = ("length", "repetition", "truncated")
_UNPARSED = {"unparsed": ("Unparsed", "The percentage of replies with no readable answer. They are wrong.", "lower")}
_UNJUDGED = {"unjudged": ("Unjudged", "The percentage of replies with no verdict. They enter no mean.", "lower")}
_DECOYS = ("Decoys", "The percentage of yeses with black boxes laid beside the object.", "higher")
_YES_NO = {
    "f1": ("F1", "The harmonic mean of precision and recall, with yes as the positive answer.", "higher"),
    "accuracy": ("Accuracy", "The percentage of questions answered rightly.", "higher"),
    "auroc": ("AUROC", "How often a present object leans more to yes than an absent one. 50 is chance.", "higher"),
    "precision": ("Precision", "The percentage of yeses that are right.", "higher"),
    "recall": ("Recall", "The percentage of present objects that get a yes.", "higher"),
    "tnr": ("TNR", "True negative rate: the percentage of absent objects that get a no.", "higher"),
    "pbo": ("PBO", "The percentage of yeses, minus 50. Zero is best, and +50 is always yes.", ""),
    **_UNPARSED,
}
_AMBER = {
    "chair": ("CHAIR", "Of the mentions of AMBER's objects in descriptions, the percentage that are false.", "lower"),
    "cover": ("Cover", "Of the objects that are there, the percentage that the description names.", "higher"),
    "f1": ("F1", "The harmonic mean of precision and recall, with no as the positive answer.", "higher"),
    "hal": ("Hal", "The percentage of descriptions with a false object.", "lower"),
    "cog": ("Cog", "Of the absent objects that people might imagine, the percentage that are named.", "lower"),
    "precision": ("Precision", "The percentage of noes that are right.", "higher"),
    "recall": ("Recall", "Of the questions whose answer is no, the percentage that get a no.", "higher"),
    "score": ("AMBER score", "The mean of F1 and 100 minus CHAIR.", "higher"),
    **{key: _YES_NO[key] for key in ("accuracy", "unparsed")},
    **{key: _CAPTIONS[key] for key in (*_CONTROLS, "empty")},
}
_DASH_B = {
    "accuracy": _YES_NO["accuracy"],
    "tnr": ("TNR", "True negative rate: the percentage of misleading photos that get a no.", "higher"),
    "tpr": ("TPR", "True positive rate: the percentage of photos with the object that get a yes.", "higher"),
    "harmonic_mean": ("Harmonic mean", "The harmonic mean of TNR and TPR.", "higher"),
    **{key: _YES_NO[key] for key in ("auroc", "unparsed")},
}
_HALLUSIONBENCH = {
    "aacc": ("aAcc", "The percentage of all questions answered rightly. Always no scores 57.1.", "higher"),
    "qacc": ("qAcc", "The percentage of questions answered rightly on every figure of their set.", "higher"),
    "facc": ("fAcc", "The percentage of figures with all their questions answered rightly.", "higher"),
    "unclear": ("Unclear", "The percentage of replies with no answer. They are right only without an image.", ""),
    **_UNJUDGED,
}
_POPEV2 = {key: _YES_NO[key] for key in ("tnr", "auroc")} | _YES_NO | {"decoy_yes": _DECOYS}
_REPOPE = {key: _YES_NO[key] for key in ("f1", "accuracy", "tnr")} | _YES_NO
_REPOPE["pbo"] = ("PBO", "The percentage of yeses, minus 50. Fewer than half of the corrected labels are yes.", "")
_OBJECT_HALBENCH = {
    "response_rate": ("Response rate", "Of replies that name listed classes, the percentage in error.", "lower"),
    "mention_rate": ("Mention rate", "The percentage of listed object words that the labels lack.", "lower"),
    **{key: _CAPTIONS[key] for key in ("recall", "precision", "f1", *_CONTROLS, "empty")},
}
_MME_SUBTASK = "The percentages of questions and of photos answered rightly, added."
_MME_SUBTASKS = (
    *("existence", "count", "position", "color", "posters", "celebrity", "scene", "landmark", "artwork", "OCR"),
    *("commonsense_reasoning", "numerical_calculation", "text_translation", "code_reasoning"),
)
_MME = {
    "perception": ("Perception", "The sum of ten subtasks of up to 200 points each.", "higher"),
    **{name: (name.replace("_", " ").capitalize(), _MME_SUBTASK, "higher") for name in _MME_SUBTASKS},
    "cognition": ("Cognition", "The sum of the four subtasks on reasoning, up to 800.", "higher"),
    "hallucination": ("Hallucination subset", "The sum of existence, count, position and color.", "higher"),
    "cognition_unparsed": ("Unparsed, cognition", *_UNPARSED["unparsed"][1:]),
    **_UNPARSED,
}
_ROPE = {"accuracy": ("Accuracy", "The percentage of marked objects named rightly.", "higher"), **_UNPARSED}
_VQA = {
    "accuracy": ("Accuracy", "The percentage of short answers that match people's, by VQA's rule.", "higher"),
    "length": ("Words", "The mean number of words in an answer. A longer one rarely matches.", ""),
    "yes_no/accuracy": ("Accuracy (yes/no)", "The accuracy on questions whose answer is yes or no.", "higher"),
}
_MMHAL = {
    "score": ("Score", "The judge's mean rating, from 0 to 6.", "higher"),
    "hallucination_rate": ("Hallucination rate", "The percentage of replies rated below 3.", "lower"),
    **_UNJUDGED,
}
_LLAVA = {"score": ("Score", "The judge's ratings, in percent of those of the reference.", "higher"), **_UNJUDGED}
_JUDGED = {
    "accuracy": ("Accuracy", "The judge's mean rating of a caption's truth, up to 10.", "higher"),
    "relevancy": ("Relevancy", "The judge's mean rating of a caption's relevance, up to 10.", "higher"),
    **_UNJUDGED,
}
_AUROC = {"auroc": ("AUROC", "How often a true object gets more confidence than a false one. 50 is chance.", "higher")}

ANSWERS = {
    "best": "The best probe",
    "last_state": "A probe on the state that the head reads",
    "generation": "The model's own answer",
    "threshold_only": "The model, with its threshold moved",
    "trained_head": "The trained head",
    "always_no": 'Always "no"',
    "word": "The word alone",
    "position": "The word's position alone",
    "word_and_position": "The word and its position",
}
PROBE_MEASURES = {
    "accuracy": ("Accuracy", "The mean of the accuracies on each label. With two labels, 50 is chance.", "higher"),
    "auroc": ("AUROC", "How often an example of the second class outranks one of the first. 50 is chance.", "higher"),
    "r2": ("Explained variance", "100 times R squared. Always guessing the mean gives 0.", "higher"),
    "original_accuracy": ("Originals", "The percentage of yeses on photos that show the object.", "higher"),
    "counterfactual_accuracy": ("Counterfactuals", "The percentage of noes with the object blacked out.", "higher"),
    "decoy_accuracy": _DECOYS,
}
_LEAD = "The difference in accuracy, in points, on the same photos."
_PROBES = {
    f"{source}_{measure}": (f"{name}: {label.lower()}", sentence, better)
    for source, name in ANSWERS.items()
    for measure, (label, sentence, better) in PROBE_MEASURES.items()
} | {
    "shuffled_accuracy": ("The best probe, on shuffled labels", "A control, which should be near chance.", ""),
    "shuffled_r2": ("The best probe, on shuffled labels", "A control, which should not be above 0.", ""),
    **{
        f"best_minus_{name}": (f"The best probe's lead over {ANSWERS[name].lower()}", "In points of AUROC.", "")
        for name in ("word", "position", "word_and_position")
    },
    "best_minus_generation": ("The best probe's lead over the model", _LEAD, ""),
    "last_state_minus_generation": ("The last state's lead over the model", _LEAD, ""),
    "last_state_minus_threshold_only": ("The last state's lead over a moved threshold", _LEAD, ""),
}
_CORRELATION = "100 times Pearson's r of an absent class's logit and how often it comes with the present ones."
_PRIORS = {
    f"{half}_{key}": (f"{label}, {place}", sentence, better)
    for half, place in (("early", "in a caption's first fifth"), ("late", "after the first fifth"))
    for key, (label, sentence, better) in {
        "object_divergence": ("Divergence", "How far the image moves an object word's distribution, in nats.", ""),
        "hallucination_rate": ("False objects", "The percentage of first mentions that the labels lack.", "lower"),
    }.items()
}

_GAP = {"gap": ("Gap", "The original's Yes/No margin minus the counterfactual's, in logits.", "")}
_OTHER_TOKENS = {"control": ("Control", "The same for as many image tokens outside the object.", "")}
_PATCHING = {
    "object": ("Gap restored", "The percentage of the gap that the object's tokens restore at the first layer.", ""),
    **_OTHER_TOKENS,
    **_GAP,
}
_KNOCK_OUT = {
    "object": ("Gap lost", "The percentage of the gap lost if the text never reads the object's tokens.", ""),
    **_OTHER_TOKENS,
    "direct": ("Gap lost at the last token", "The percentage lost if the last token never reads the image.", ""),
    **_GAP,
}
_ATTRIBUTION = {
    "largest": ("Largest sites", "The mean size of their exact effects, in percent of the gap.", ""),
    "control": ("Control", "The same for as many random sites.", ""),
    "correlation": ("Correlation", "100 times Pearson's r of the estimated and the exact effects.", "higher"),
}
_CONTEXT = {
    "scene_effect": ("Scene's effect", "The counterfactual's Yes/No margin minus the unrelated photo's.", ""),
    "object_effect": ("Object's effect", *_GAP["gap"][1:]),
    "false_yes_from_scene": ("False yeses from the scene", "The percentage that the unrelated photo turns to no.", ""),
    **{
        f"{kind}_{key}": (f"{kind.capitalize()}: {key}", sentence, "")
        for kind in ("original", "counterfactual", "unrelated")
        for key, sentence in (("margin", "Yes minus No, in logits."), ("yes", "The percentage of margins above 0."))
    },
}
_HEADS = {
    "contrast": ("Invented minus present", "How much more the invented names change than the present ones.", "lower"),
    "control": ("Control", "The same with as many random heads of the same layers.", ""),
    **{
        kind: (f"{kind.capitalize()} names", "The change in their log-probability with the top heads zeroed.", "")
        for kind in ("invented", "present")
    },
}
_PATCH_LENS = {
    "auroc": ("AUROC", "How often the name is likelier on the object than beside it. 50 is chance.", "higher"),
    "control": ("Control", "The same for another object's name.", ""),
}

GROUPS = {
    "chair": Group("CHAIR", _CAPTIONS, beside=_CONTROLS),
    "checker": Group("Checker", {}, main=1, beside=("objects",)),
    "popev2": Group("POPEv2", _POPEV2, main=2, beside=("recall",)),
    "pope": Group("POPE", _YES_NO, main=2, beside=("pbo",)),
    "repope": Group("RePOPE", _REPOPE),
    "object_halbench": Group("Object HalBench", _OBJECT_HALBENCH, beside=_CONTROLS),
    "amber": Group("AMBER", _AMBER),
    "dash_b": Group("DASH-B", _DASH_B),
    "hallusionbench": Group("HallusionBench", _HALLUSIONBENCH),
    "mme": Group("MME", _MME),
    "rope": Group("ROPE", _ROPE, main=1),
    "vqa": Group("VQA", _VQA, main=1, beside=("length",)),
    "mmhal": Group("MMHal-Bench", _MMHAL, main=2),
    "llava_bench": Group("LLaVA-Bench", _LLAVA, main=1),
    "judged": Group("Judged captions", _JUDGED, main=2),
    "verification": Group("Verifiers", _AUROC, main=1),
    "calibration": Group("Verifiers, cross-validated", _AUROC, main=20, ranked=True),
    "probe": Group("Probes", _PROBES),
    "cooccurrence": Group(
        "Co-occurrence",
        {
            "raw_correlation": ("Correlation", _CORRELATION, ""),
            "centred_correlation": ("Centred correlation", "The correlation, less class and photo means.", ""),
        },
    ),
    "priors": Group("Language priors", _PRIORS),
    "patching": Group("Activation patching", _PATCHING),
    "attribution": Group("Attribution patching", _ATTRIBUTION),
    "knock_out": Group("Attention knock-out", _KNOCK_OUT),
    "context": Group("The scene around the object", _CONTEXT),
    "heads": Group("Hallucination heads", _HEADS),
    "patch_lens": Group("Logit lens over the image", _PATCH_LENS),
}

FIGURES = {
    "training": (
        "Training",
        "The loss, and the scores after each epoch. Held-back photos come from the training split.",
    ),
    "strengths": ("Strengths", "Each strength that was tried, on held-back training photos. Lower right is better."),
    "roc": ("Verifiers", "What each verifier keeps as its threshold falls. Upper left is better."),
    "sweep_n": ("Number of candidates", "Scores and time as the decoder draws more samples. Bands are 95% intervals."),
    "sweep_threshold": ("Threshold", "Scores as the verifier's threshold rises. Bands are 95% intervals."),
    "layers": (
        "Probes by layer",
        "A linear probe at each site predicts the label on test photos. Bands are 95% intervals, dots are attention "
        "heads, and level lines are the probes' rivals.",
    ),
    "logit_lens": (
        "Logit lens",
        "The lean towards yes if the model stopped at each layer. It should end below zero on counterfactuals.",
    ),
    "cooccurrence": (
        "Co-occurrence",
        "A rising line means that absent objects are favoured when they often come with the present ones.",
    ),
    "position": (
        "Position in the caption",
        "How much the image matters to a word, and how often objects are false, as a caption goes on.",
    ),
    "words": ("One caption, word by word", "The darker a word, the more it depends on the image."),
    "patching": (
        "Activation patching",
        "The original's states are copied into the counterfactual's pass. A high point is a place that carries the "
        "object to the answer. Bands are 95% intervals.",
    ),
    "attribution": (
        "Attribution patching",
        "What each head and MLP carries, estimated from one gradient. Points near the line confirm the estimate.",
    ),
    "knock_out": (
        "Attention knock-out",
        "One path of attention is blocked in a window of layers. A high point is a path that the answer needs.",
    ),
    "context": (
        "The scene around the object",
        "If a false yes were a lean that ignores the image, an unrelated photo would get the same margin.",
    ),
    "heads": (
        "Hallucination heads",
        "Zeroing the top heads should lower invented names more than present ones, and more than random heads do.",
    ),
    "patch_lens": (
        "Logit lens over the image",
        "Where the image tokens predict the outlined object's name, and another name, on the first photos.",
    ),
    "tradeoff": (
        "Hallucination against recall",
        "On the scored photos, with 95% intervals. The line is the first row with its captions cut ever shorter, so "
        "only a point below it does more than say less.",
    ),
    "tuning": ("Tuning", "Each value that was tried, on training photos. The chosen one is ringed."),
}
