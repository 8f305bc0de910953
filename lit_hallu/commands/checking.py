"""`check`: the objects that any system's texts claim, each with a confidence."""

from lit_hallu.backbone import Backbone
from lit_hallu.benchmarks.answers.captions import read_captioned
from lit_hallu.benchmarks.captions.invented import invented_outcome
from lit_hallu.benchmarks.captions.labelled import agreement, read_labelled
from lit_hallu.checking.extraction import OTHER_LANGUAGES
from lit_hallu.checking.texts import check_texts
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.runs import run_folder
from lit_hallu.data import pictures as picture_files
from lit_hallu.errors import UserError
from lit_hallu.objects.english.language import refuse_unread
from lit_hallu.reporting.checked import write_checked, write_checked_page
from lit_hallu.reporting.results import Results


def verifying_model(settings: Settings) -> Backbone:
    """With the edit that `head=` names, if it names one. A trained head takes no part in verifying."""
    file = build.trained(settings)
    backbone, head = build.vlm(settings).backbone.changed_by(file)
    if head and "head" in settings.typed:
        raise UserError("head= would have no effect: verifiers use the untouched head. Only an edit changes them.")
    return backbone


def check_answers(settings: Settings) -> Results:
    verifier, extractor = build.component(settings, "verifier"), build.extractor(settings)
    backbone, labelled = verifying_model(settings), None
    answers, labels, images = settings["answers"], settings["labels"], settings["images"]
    field = settings["answer_field"] if answers else None
    settings.refuse_unread()
    if labels:
        labelled = read_labelled(labels, images, backbone.cache)
    rows, notes = (labelled.captions, []) if labelled else read_captioned(answers, images, field, backbone.cache)
    pictures, texts = [row.picture for row in rows], [row.text for row in rows]
    picture_files.check(pictures)
    verifier, extractor, ranks = verifier.bind(backbone).for_any_text(), extractor.bind(backbone), backbone.ranks
    languages = extractor.unknown_languages(texts)
    refuse_unread(languages, [picture.path.name for picture in pictures], OTHER_LANGUAGES)
    parts = {"model": backbone.describe(), "verifier": verifier.describe(), "extractor": extractor.describe()}
    content = {"texts": [(str(row.picture.path), row.picture.key, row.text) for row in rows]}

    with run_folder("check", settings, parts | content | {"labels": labelled and labelled.key}, ranks) as folder:
        extractor.prepare(folder, lambda: texts)
        claims = check_texts(backbone, pictures, texts, verifier, extractor, skip_unread=True)
        outcomes = {"check": invented_outcome(pictures, claims, verifier, languages)}
        if labelled:
            outcomes["labels"] = agreement(labelled, verifier, claims)
        source = {"command": "check", "answers_file": answers or ", ".join(labels), "data": {"root": images}}
        results = Results.of(folder, outcomes, None, source | parts)
        results.notes += [*notes, *backbone.notes, f"Each text's objects are in {folder / 'checked.jsonl'}"]
        if ranks.rank == 0:
            write_checked(folder, pictures, texts, claims)
            results.write()
            write_checked_page(results, pictures, texts, claims)
        ranks.barrier()
    return results
