"""`evaluate`: a model on the benchmarks, and beside it the same model with a head or a decoder."""

from pathlib import Path
from typing import Any

from lit_hallu.benchmarks.base import Outcomes
from lit_hallu.benchmarks.captions.chair import ChairBenchmark
from lit_hallu.benchmarks.captions.cost import relative_cost
from lit_hallu.benchmarks.captions.sweep import sweep
from lit_hallu.benchmarks.suite import Suite
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.runs import run_folder
from lit_hallu.data.dataset import Dataset
from lit_hallu.decoding.base import Greedy, Sample
from lit_hallu.decoding.self_validation import SelfValidation
from lit_hallu.errors import UserError
from lit_hallu.ranks import Ranks
from lit_hallu.reporting.events import EventWriter
from lit_hallu.reporting.figures.decoding import publish_roc, publish_sweep
from lit_hallu.reporting.results import Results
from lit_hallu.reporting.tensorboard_log import publish_outcomes
from lit_hallu.servers import Endpoint, ServedModel


def _suite(settings: Settings, ranks: Ranks) -> Suite:
    data = build.dataset(settings, ranks, training=settings.peek("extract.mode", str) == "offline")
    benchmarks, optional = build.benchmarks(settings)
    if not benchmarks:
        raise UserError("benchmarks is empty, so there is nothing to measure.")
    settings.refuse_unread()
    suite = Suite(data, benchmarks, optional=optional)
    if not suite.benchmarks:
        raise UserError(f"There is nothing to measure. {' '.join(suite.notes)}")
    return suite


def _results(
    folder: Path, suite: Suite, before: Outcomes | None, after: Outcomes, settings: Settings, **provenance: Any
) -> Results:
    data: Dataset = suite.data
    shared = {"command": "evaluate", "data": build.data_provenance(data), "benchmarks": suite.provenance()}
    results = Results.of(
        folder, after, before, shared | {"lexicon": data.lexicon, "seed": settings["seed"]} | provenance
    )
    results.notes += [*suite.notes, *data.caveats]
    return results


def _publish(results: Results, suite: Suite, swept: list[dict[str, Any]]) -> None:
    publish_outcomes(results.folder, suite.benchmarks, results.before, results.after)
    with EventWriter(results.folder / "tensorboard") as writer:
        for outcome in results.after.values():
            if outcome.answers and {"present", "confidence"} <= outcome.answers[0].keys():
                publish_roc(results.folder, outcome.answers, writer)
        if swept:
            publish_sweep(results.folder, swept, writer)
    results.write()


def _evaluate_served(settings: Settings) -> Results:
    if settings.peek("model.quantize", str):
        raise UserError("model.quantize does not apply to a served model: the server decides that.")
    build.show_progress(settings)
    endpoint = build.part(settings, Endpoint, "model")
    processor = settings.get("model.processor", dict[str, Any], {})
    suite = _suite(settings, Ranks())
    inputs = {"scored data": suite.describe(), "server": endpoint.describe()}
    with run_folder("evaluate", settings, inputs, Ranks(), ask_again=True) as folder:
        model = ServedModel(folder=folder / "replies", processor=processor, **endpoint.options)
        _, outcomes = suite.run(folder, model)
        results = _results(
            folder, suite, None, outcomes, settings, model=model.describe(), head=None, decoding={"decoder": "greedy"}
        )
        results.notes += model.notes
        _publish(results, suite, [])
    return results


def evaluate(settings: Settings) -> Results:
    file, decoder = build.trained(settings), build.component(settings, "decoder")
    sizes, thresholds = settings["sweep.n"], settings["sweep.thresholds"]
    decodes, sweeps = type(decoder) is not Greedy, bool(sizes or thresholds)
    if settings.peek("model.url", str) and not (file or decodes or sweeps):
        return _evaluate_served(settings)
    swept = decoder if sweeps else None
    if sweeps and not isinstance(decoder, SelfValidation):
        swept = build.component(settings, "decoder", "filter_aggregate")
    timed_images = settings["sweep.timed_images"] if sweeps else 0
    cost_images = settings["cost_images"] if decodes else 0
    vlm = build.vlm(settings, assisted=not file and isinstance(decoder, Sample))  # a server only draws samples here
    backbone = vlm.backbone
    ranks, suite = backbone.ranks, _suite(settings, backbone.ranks)
    if decodes and decoder.captions_only and not any(each.captions for each in suite.benchmarks.values()):
        raise UserError("This decoder writes captions, so add chair to benchmarks.")
    if file:
        file.require_unseen(suite.pictures)
    changed, head = backbone.changed_by(file)
    decoder, data = decoder.bind(changed if file else vlm.writer), suite.data
    inputs = {
        "scored data": suite.describe(),
        "model": (changed if file else vlm.writer).describe(),
        "head": head and head.key,
    }
    with run_folder("evaluate", settings, inputs | {"decoder": decoder.describe()}, ranks) as folder:
        decoder.prepare(folder, lambda: build.training_captions(data))
        points = []
        if swept:
            swept = decoder if isinstance(decoder, SelfValidation) else swept.bind(changed)
            swept.prepare(folder, lambda: build.training_captions(data))
            points = sweep(swept, ChairBenchmark().loaded(data), head, folder, sizes, thresholds, timed_images)
        before, after = suite.run(folder, backbone, head, changed, decoder if decodes else None)
        provenance = {"model": inputs["model"], "head": inputs["head"], "decoding": decoder.describe()}
        provenance |= {"head_file": settings["head"], "head_card": file.card if file else None}
        if cost_images:
            provenance["cost"] = relative_cost(
                decoder, suite.pictures, head, folder, cost_images, data.prompt, data.max_new_tokens
            )
        results = _results(folder, suite, before, after, settings, **provenance)
        results.notes += [*decoder.notes(str(data.lexicon)), *(file.notes(backbone) if file else ())]
        results.notes += backbone.notes
        if ranks.rank == 0:
            _publish(results, suite, points)
        ranks.barrier()
    return results
