"""`probe`: linear probes for a label, or a saved probe's predictions; and for presence, the model's language priors."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lit_hallu.backbone import Backbone, Head
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.runs import run_folder
from lit_hallu.commands.trainer import last_checkpoint, make_trainer
from lit_hallu.components import Whole, plain
from lit_hallu.content import content_key
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.photos import Photo
from lit_hallu.data.pictures import check, find_images_counted
from lit_hallu.data.subsets import shuffled_photos
from lit_hallu.datamodule import HalluDataModule
from lit_hallu.errors import UserError
from lit_hallu.files import digest
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.probing.analyses import Analyses
from lit_hallu.probing.cooccurrence import cooccurrence
from lit_hallu.probing.findings import Findings
from lit_hallu.probing.labels.invented import INVENTED
from lit_hallu.probing.labels.presence import Presence
from lit_hallu.probing.labels.table import read_prompts
from lit_hallu.probing.linear_probe import FILE_NAME, LinearProbe
from lit_hallu.probing.module import PRESENCE, LayerwiseProbes
from lit_hallu.probing.priors import language_priors, without_images
from lit_hallu.reporting.figures.probing import publish
from lit_hallu.reporting.probe_opening import probe_opening
from lit_hallu.reporting.results import Results
from lit_hallu.reporting.tables.table import write_csv
from lit_hallu.vlm import VLM

# The keys `probe.*` that apply to every source of labels, and to each alone. A key that does not apply is refused.
_SHARED_KEYS = "max_train penalties folds shuffles sites layers tokens"
_OWN_KEYS = {PRESENCE: "classes train_on min_train min_test max_share", INVENTED: ""}
_TABLE_KEYS = "prompt label_type test_share"


def _caption_findings(
    backbone: Backbone, heads: Mapping[str, Head], data: Dataset, photos: Sequence[Photo], training: list[list[str]]
) -> Findings:
    """All ranks fill the cache, and the first analyses it."""
    prompts, lexicon = [Prompt(photo.picture, data.prompt) for photo in photos], data.val_lexicon
    replies = backbone.generate(prompts, data.max_new_tokens, label="Captions")
    captions = {
        photo.id: Exchange(prompt, reply.tokens) for photo, prompt, reply in zip(photos, prompts, replies, strict=True)
    }
    backbone.cache_states(list(captions.values()))
    blind = without_images(backbone, list(captions.values()))

    def analyse() -> Findings:
        truths, unknown = [photo.truth(lexicon) for photo in photos], [photo.unknown(lexicon) for photo in photos]
        findings = cooccurrence(backbone, heads, captions, truths, training, list(lexicon.classes), unknown)
        findings.add(language_priors(backbone, captions, blind, truths, lexicon, unknown))
        return findings

    return backbone.ranks.first(analyse)


def _labels(settings: Settings) -> str | None:
    if len(given := settings["labels"]) > 1:
        raise UserError("labels= takes one table, or the name invented, presence or none.")
    return given[0] if given else None


def _build_probes(settings: Settings, vlm: VLM) -> LayerwiseProbes:
    labels = _labels(settings) or PRESENCE
    wanted = [f"probe.{name}" for name in f"{_SHARED_KEYS} {_OWN_KEYS.get(labels, _TABLE_KEYS)}".split()]
    wanted += ["head", *{PRESENCE: ["popev2.suffix"], INVENTED: []}.get(labels, ["images"])]
    return build.call(settings, LayerwiseProbes, wanted, vlm=vlm, labels=labels)


def _write(folder: Path, probes: LayerwiseProbes, findings: Findings, provenance: dict[str, Any]) -> Results:
    for name in probes.task_names:
        stem = re.sub(r"[^\w-]", "_", name)
        file = f"probes/{stem}.safetensors" if len(probes.task_names) > 1 else FILE_NAME
        probes.probe(name=name).save(folder / file)
    saved = f"The probe at the {findings.best_sites[0]} is saved in {folder / Path(file).parts[0]}"
    results = Results(folder, findings.metrics, provenance, notes=[*findings.notes, saved])
    results.opening = probe_opening(findings.metrics, provenance, len(findings.best_sites))
    publish(folder, findings.tables, findings.metrics)
    results.write()
    return results


def _predict(settings: Settings, vlm: VLM, file: str) -> Results:
    """Applies a saved probe to the photos in `images=`, or to the rows of `labels=`."""
    probe, ranks = LinearProbe.load(file), vlm.backbone.ranks
    table, images, head = _labels(settings), settings["images"], settings["head"]
    prompt, notes = settings.get("probe.prompt", str, probe.prompt or ""), list[str]()
    lexicon = settings.get("lexicon", str, "builtin") if probe.max_new_tokens else "builtin"
    if table:
        _, prompts = read_prompts(table, images, prompt, vlm.cache)
    elif images:
        found, notes = find_images_counted(images, vlm.cache)
        check(found)
        prompts = [Prompt(picture, prompt) for picture in found]
    else:
        raise UserError("Name the photos for the probe, with images=FOLDER.")
    inputs = {
        "model": vlm.backbone.describe(),
        "probe": content_key(probe),
        "subset": digest([each.key for each in prompts]),
    }
    with run_folder("probe", settings, inputs, ranks) as folder:
        rows = probe.predict(vlm, [each.picture for each in prompts], [each.text for each in prompts], head, lexicon)
        notes.append(f"{len(rows)} prediction(s) from the {probe.site} are in {folder / 'predictions.csv'}")
        results = Results(folder, {}, inputs | {"command": "probe", "data": {"root": images}}, notes=notes)
        ranks.first(lambda: write_csv(folder / "predictions.csv", [r | {"image": str(r["image"].path)} for r in rows]))
        ranks.first(results.write)
    return results


def _build_analyses(settings: Settings) -> Analyses | None:
    wanted = ["probe.analyses", "probe.pairs", "probe.depths", "probe.captions", "popev2.source", "popev2.suffix"]
    return build.call(settings, Analyses, wanted) if settings.is_set("probe.analyses") else None


def _analysed(analyses: Analyses, backbone: Backbone, head: Head | None, data: Dataset, folder: Path) -> Findings:
    findings = Findings()
    for analysis in analyses.run(backbone, data, head):
        backbone.ranks.first(partial(analysis.save, folder))
        findings.add(Findings(analysis.metrics, notes=analysis.notes))
    return findings


def _analyse_alone(settings: Settings, vlm: VLM) -> Results:
    """The causal analyses, without any probe."""
    analyses, file, ranks = _build_analyses(settings), build.trained(settings), vlm.backbone.ranks
    if not (analyses and analyses.analyses):
        raise UserError("labels=none fits no probe. Name some analyses, as in probe.analyses=[patching,knock_out].")
    data = build.dataset(settings, ranks)
    settings.refuse_unread()
    if file:
        file.require_unseen(photo.picture for photo in data.val_photos)
    backbone, head = vlm.backbone.changed_by(file)
    inputs = {"model": backbone.describe(), "head": head and head.key, "data": build.data_provenance(data)}
    with run_folder("probe", settings, inputs, ranks) as folder:
        findings = _analysed(analyses, backbone, head, data, folder)
        provenance = inputs | {"command": "probe", "analyses": plain(analyses.options), "lexicon": data.lexicon}
        results = Results(folder, findings.metrics, provenance, notes=[*findings.notes, *data.caveats, *backbone.notes])
        ranks.first(results.write)
    return results


def diagnose(settings: Settings) -> Results:
    build.trained(settings)
    vlm = build.vlm(settings)
    if file := settings.get("probe.file", str | None):
        return _predict(settings, vlm, file)
    if _labels(settings) == "none":
        return _analyse_alone(settings, vlm)
    probes, ranks = _build_probes(settings, vlm), vlm.backbone.ranks
    captioned = settings.get("probe.captions", Whole, 100) if probes.labels == PRESENCE else 0
    datamodule = None if probes.has_table else HalluDataModule.of_dataset(vlm, build.dataset(settings, ranks), [])
    analyses = _build_analyses(settings) if datamodule else None
    settings.refuse_unread()

    data = datamodule.dataset if datamodule else None
    source, (backbone, heads) = probes.source(data), probes.probed(data)
    content, about = [source.content(backbone)], plain(probes.options)
    if isinstance(source, Presence):
        data, (tasks, skipped) = source.data, source.chosen
        photos = shuffled_photos(data.val_photos, data.seed, "captions")[:captioned]
        training = [sorted(truth) for _, truth in source.training_truths]
        content += [[(photo.picture.key, sorted(photo.truth(data.val_lexicon))) for photo in photos], training]
        sizes = {t.name: {"train": len(t.examples), "test": len(source.pairs(t.name).examples)} for t in tasks}
        about |= {"classes": sizes, "skipped": skipped, "captions": captioned}
    inputs = {
        "model": backbone.describe(),
        "head": heads["trained"].key if "trained" in heads else None,
        "subset": digest(*content),
    }
    with run_folder("probe", settings, inputs, ranks) as folder:
        hardware = {name: settings.read[f"trainer.{name}"] for name in ("accelerator", "devices", "num_nodes")}
        trainer = make_trainer(
            hardware | {"enable_progress_bar": False}, ranks, [last_checkpoint(folder)], logger=False
        )
        trainer.fit(probes, datamodule=datamodule)
        trainer.test(probes, datamodule=datamodule, verbose=False)
        findings = Findings(notes=list(source.notes))
        findings.add(probes.findings)
        provenance = inputs | {"command": "probe", "probe": about, "best_sites": findings.best_sites}
        provenance |= {"data": {"root": probes.images, "labels": probes.labels}, "seed": probes.seed}
        if data:
            if captioned:
                findings.add(_caption_findings(backbone, heads, data, photos, training))
            if analyses:
                findings.add(_analysed(analyses, backbone, heads.get("trained"), data, folder))
                provenance["analyses"] = plain(analyses.options)
            findings.notes += data.caveats
            provenance |= {
                "data": build.data_provenance(data) | {"train": data.train_name},
                "caption": {"prompt": data.prompt, "max_new_tokens": data.max_new_tokens},
                "lexicon": data.lexicon,
            }
        findings.notes += backbone.notes
        return ranks.first(lambda: _write(folder, probes, findings, provenance))
