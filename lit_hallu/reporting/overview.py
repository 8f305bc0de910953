"""What was run, and what came of it, in a stranger's words."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from lit_hallu import recipes
from lit_hallu.reporting.glossary import Glossary, by_group
from lit_hallu.reporting.numbers import counted, in_words, interval, number

Provenance = Mapping[str, Any]
_DATA = {"train": "training split", "val": "scored split", "seed": "seed of the subsets"}
_IN_SENTENCE = 3  # benchmarks


def _listed(group: str, name: str) -> str:
    """A shipped component's line in its listing, such as "VCD (Leng et al., 2024): contrast ..."."""
    return recipes.summary(name, group) if name in recipes.names(group) else ""


def _parts(provenance: Provenance) -> dict[str, tuple[str, str, Mapping[str, Any]]]:
    """The method and the decoder, if there is one, each with its title, its listing's line and its options."""
    parts = {}
    for group, section in (("method", "training"), ("decoder", "decoding")):
        own = provenance.get(section) or {}
        if name := own.get(group) or own.get("name"):
            line = _listed(group, str(name))
            cited = re.match(r"([^:(]+) \(", line)
            parts[group] = (
                own.get("title") or (cited[1] if cited else str(name).replace("_", " ").capitalize()),
                line,
                own,
            )
    return parts


def model_name(provenance: Provenance) -> str:
    return PurePath((provenance.get("model") or {}).get("name") or "").name


def treatment(provenance: Provenance) -> str:
    """What was done to the model, or "" if nothing was."""
    parts = _parts(provenance)
    trained = provenance.get("head") or (provenance.get("model") or {}).get("edit")
    titles = [parts["method"][0]] if "method" in parts else ["Trained weights"] * bool(trained)
    if "decoder" in parts and parts["decoder"][2].get("decoder", parts["decoder"][2].get("name")) != "greedy":
        titles.append(parts["decoder"][0])
    return " + ".join(titles)


def title(provenance: Provenance) -> str:
    model, done = model_name(provenance), treatment(provenance)
    if not model:
        return f"Scores of {PurePath(provenance.get('answers_file') or 'given answers').name}"
    done = "Verifiers calibrated" if provenance.get("command") == "calibrate" else done
    return f"{done} on {model}" if done else model


def _in_a_line(values: Mapping[str, Any]) -> str:
    plain = {key: value for key, value in values.items() if value or value == 0}
    shown = (f"{key.replace('_', ' ')}: {_in_a_line(v) if isinstance(v, Mapping) else v}" for key, v in plain.items())
    return "; ".join(shown)


def facts(provenance: Provenance, glossary: Glossary) -> dict[str, str]:
    model = provenance.get("model") or {}
    numerics = ", ".join(str(model[key]) for key in ("dtype", "quantize", "url") if model.get(key))
    lines = {
        "Command": provenance.get("command"),
        "Model": model.get("name") and model["name"] + f" ({numerics})" * bool(numerics),
        "Answers": provenance.get("answers_file"),
        "Compared with": provenance.get("baseline_file"),
    }
    for group, (name, line, _) in _parts(provenance).items():
        lines[group.capitalize()] = line if line.startswith(name) else f"{name}. {line}" if line else name
    if "Method" not in lines and (provenance.get("head") or model.get("edit")):
        lines["Method"] = f"Trained weights from {provenance.get('head_file') or 'an earlier run'}"
    data = dict(provenance.get("data") or {})
    root, rest = data.pop("root", None), _in_a_line({_DATA.get(key, key): value for key, value in data.items()})
    lines["Data"] = f"{root} ({rest})" if root and rest else root or rest
    lines["Scored on"] = "; ".join(
        f"{glossary.title(name)}: {counted(each['images'])}"
        + f", {counted(each['items'], 'question')}" * (each["items"] != each["images"])
        + f", up to {each.get('max_new_tokens')} tokens" * bool(each.get("max_new_tokens"))
        for name, each in (provenance.get("benchmarks") or {}).items()
        if {"images", "items"} <= each.keys()
    )
    lines["Word list"] = provenance.get("lexicon")
    return {label: str(text) for label, text in lines.items() if text}


def sentence(content: Mapping[str, Any], glossary: Glossary) -> str:
    """The opening of a report: the first benchmarks' main score, and recall, since saying less lowers any error."""
    metrics, sentences = content["metrics"], []
    for name, keys in list(by_group(metrics).items())[:_IN_SENTENCE]:
        main = glossary.main(keys)
        clauses = []
        for key in dict.fromkeys([main[0], *(key for key in main if key.endswith("/recall"))]):
            label, _, better = glossary.define(key)
            label = f"the best {label}" if glossary.is_ranked(name) else label
            if change := content["change"].get(key):
                before, after = number(key, content["baseline"][key]), number(key, metrics[key])
                verdict = in_words(change, better)
                clauses.append(f"{label} went from {before} to {after}" + f" ({verdict})" * bool(verdict))
            else:
                clauses.append(f"{label} is {interval(key, metrics[key])}" + f" ({better} is better)" * bool(better))
        sentences.append(f"{glossary.title(name)}, on {counted(metrics[main[0]]['n'])}: {' and '.join(clauses)}.")
    return " ".join(sentences) or "No benchmark was scored."
