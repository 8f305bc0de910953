"""`probe`: layerwise probes and the logit lens, and then what the model's captions show of its language priors."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lit_hallu.backbone import Backbone, Head
from lit_hallu.commands.config import build, keys
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.runs import run_folder
from lit_hallu.commands.trainer import last_checkpoint, make_trainer
from lit_hallu.components import Whole, plain
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.photos import Photo
from lit_hallu.data.subsets import shuffled_photos
from lit_hallu.datamodule import HalluDataModule
from lit_hallu.errors import some
from lit_hallu.files import digest
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.probing.cooccurrence import cooccurrence
from lit_hallu.probing.findings import Findings
from lit_hallu.probing.module import LayerwiseProbes
from lit_hallu.probing.priors import language_priors, without_images
from lit_hallu.probing.tasks import Task
from lit_hallu.reporting.figures.probing import publish
from lit_hallu.reporting.probe_opening import probe_opening
from lit_hallu.reporting.results import Results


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


def _class_notes(tasks: Sequence[Task], skipped: Mapping[str, str], asked: bool) -> list[str]:
    notes = [f"Classes probed: {', '.join(task.name for task in tasks)}."]
    if skipped and asked:
        notes.append(f"Skipped for too little data: {some((f'{name} ({why})' for name, why in skipped.items()), 80)}.")
    elif skipped:
        notes.append(f"Skipped for too little data: {some(skipped, 5)}. results.json has each, with its counts.")
    return notes


def _write(folder: Path, findings: Findings, provenance: dict[str, Any]) -> Results:
    results = Results(folder, findings.metrics, provenance, notes=findings.notes)
    results.opening = probe_opening(findings.metrics, provenance, len(findings.best_sites))
    publish(folder, findings.tables, findings.metrics)
    results.write()
    return results


def diagnose(settings: Settings) -> Results:
    build.trained(settings)
    vlm = build.vlm(settings)
    ranks = vlm.backbone.ranks
    probes = build.call(settings, LayerwiseProbes, [*keys.part_keys("probe"), "popev2.suffix", "head"], vlm=vlm)
    captioned = settings.get("probe.captions", Whole, 100)
    datamodule = HalluDataModule.of_dataset(vlm, build.dataset(settings, ranks), benchmarks=[])
    settings.refuse_unread()

    data = datamodule.dataset
    tasks, skipped = probes.training_tasks(data)
    tests = [probes.tasks(data).test(task.name) for task in tasks]
    photos = shuffled_photos(data.val_photos, data.seed, "captions")[:captioned]
    training = [sorted(truth) for _, truth in probes.tasks(data).training_truths]
    backbone, heads = probes.probed(data)
    inputs = {
        "model": backbone.describe(),
        "head": heads["trained"].key if "trained" in heads else None,
        "subset": digest(
            [example.prompt.key for task in (*tasks, *tests) for example in task.examples],
            [(photo.picture.key, sorted(photo.truth(data.val_lexicon))) for photo in photos],
            training,
        ),
    }
    with run_folder("probe", settings, inputs, ranks) as folder:
        hardware = {name: settings.read[f"trainer.{name}"] for name in ("accelerator", "devices", "num_nodes")}
        trainer = make_trainer(
            hardware | {"enable_progress_bar": False}, ranks, [last_checkpoint(folder)], logger=False
        )
        trainer.fit(probes, datamodule=datamodule)
        trainer.test(probes, datamodule=datamodule, verbose=False)
        findings = Findings(notes=_class_notes(tasks, skipped, bool(probes.classes)))
        findings.add(probes.findings)
        if photos:
            findings.add(_caption_findings(backbone, heads, data, photos, training))
        findings.notes += [*data.caveats, *backbone.notes]
        sizes = {a.name: {"train": len(a.examples), "test": len(b.examples)} for a, b in zip(tasks, tests, strict=True)}
        provenance = inputs | {
            "command": "probe",
            "data": build.data_provenance(data) | {"train": data.train_name, "training_photos": len(training)},
            "probe": plain(probes.options) | {"classes": sizes, "skipped": skipped, "captions": captioned},
            "best_sites": findings.best_sites,
            "caption": {"prompt": data.prompt, "max_new_tokens": data.max_new_tokens},
            "lexicon": data.lexicon,
            "seed": probes.seed,
        }
        return ranks.first(lambda: _write(folder, findings, provenance))
