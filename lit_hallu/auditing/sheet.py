"""The blind sheet, and the key that says which run wrote which caption.

A caption's id and place depend on the seed, the photo and the text alone, so they say nothing about its run.
Of a photo, the sheet has the pixels alone: no metadata, and not its file name.
"""

import base64
import hashlib
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from lit_hallu.auditing.systems import System, caveats, shared_photos
from lit_hallu.claims import DETAILS, find_claims
from lit_hallu.data.labels import sheet_stem
from lit_hallu.data.pictures import Picture, check, upright_size
from lit_hallu.errors import UserError
from lit_hallu.files import digest, json_line, read_json, read_text, replacing, schema_of, write_json, write_text
from lit_hallu.objects.lexicon import Mention
from lit_hallu.objects.open_vocabulary import find_objects

FORMAT = 3
_LOSSLESS_PIXELS = 4 * 10**6  # a larger photo goes as a JPEG, since its PNG would have tens of megabytes
_PAGE_CONTENT = re.compile(r'<script id="sheet" type="application/json">(.*?)</script>')
_HERE = Path(__file__).parent
_FILLING_IN = """
Filling in sheet.jsonl
- Each line is one caption. The lines of a photo stand together, and "image" is its path from this folder.
- Write each line to a new file, with "id", "image" and "caption" as they are.
- In "objects", set each "verdict" to "present", "absent" or "unsure". Add {"word": ..., "verdict": ...} for a missed object, and remove an entry that is no object.
- Read every caption, also one whose "objects" is empty: an empty list in your file says that it names no object.
- Set "labeller" to "model: NAME" if you are a model, or else to "person: NAME".
"""  # noqa: E501
_FILLING_IN_DETAILS = """\
- In "details", set each "verdict" to "true", "false" or "unsure". Add {"quote": ..., "kind": ..., "claim": ..., "verdict": ...} for a missed detail, and remove an entry that is no detail.
- A detail whose "about" names an object that you call absent is not counted, and needs no verdict.
"""  # noqa: E501


@dataclass(frozen=True)
class Key:
    """All that scoring needs, so that labels can be scored when the runs are gone."""

    photos: dict[str, dict[str, str]]  # an image's path from the sheet's folder -> a caption's id -> its text
    runs: dict[str, list[str]]  # a row's name -> its caption's id for each photo
    sources: dict[str, str]
    seed: int
    notes: list[str]
    names: dict[str, str]  # an image's path from the sheet's folder -> the photo's own file name, made unique
    details: bool = False  # whether the sheet asks for details as well as objects

    @property
    def rules(self) -> str:
        return read_text(_HERE / "rules.txt") + read_text(_HERE / "detail_rules.txt") * self.details

    def write(self, folder: Path) -> None:
        write_json(folder / "key.json", {"format": FORMAT, **asdict(self)})

    @classmethod
    def read(cls, folder: Path) -> "Key":
        if not (path := folder / "key.json").exists():
            raise UserError(f"{folder} has no key.json. Give the audit's runs= as well, and it is written again.")
        with schema_of(path):
            content = read_json(path)
            if (version := content.pop("format")) > FORMAT:
                raise UserError(f"{path} has format {version}, which needs a newer lit_hallu.")
            if version == 1:  # its sheet has the photos under their own names
                content["names"] = {image: image.removeprefix("images/") for image in content["photos"]}
            return cls(**content)


def first_mentions(text: str) -> list[Mention]:
    mentions: dict[str, Mention] = {}
    for mention in find_objects(text):
        mentions.setdefault(mention.name, mention)
    return list(mentions.values())


def suggested_details(text: str) -> list[dict[str, Any]]:
    """A caption's details as a label file has them. `about` has the nouns concerned, as the sheet's objects write them.

    >>> suggested_details("A cup. The cups are red.")
    [{'quote': 'red', 'start': 20, 'kind': 'colour', 'claim': 'The cups are red.', 'about': ['cup']}]
    """
    claims = find_claims(text)

    def noun_at(span: tuple[int, int]) -> str:
        return next((each.word for each in claims if each.names_object and each.overlaps(span)), text[slice(*span)])

    return [
        {"quote": claim.word, "start": claim.start, "kind": claim.kind, "claim": claim.statement}
        | {"about": list(dict.fromkeys(map(noun_at, claim.about)))}
        for claim in claims
        if claim.kind != "object"
    ]


def _path_in_sheet(picture: Picture) -> str:
    width, height = upright_size(picture.path) or picture.open().size
    return f"images/{sheet_stem(picture.key)}.{'png' if width * height <= _LOSSLESS_PIXELS else 'jpg'}"


def draw_up(
    systems: Sequence[System], seed: int = 0, max_photos: int | None = None, details: bool = True
) -> tuple[Key, list[Picture]]:
    """The key, and the picture of each of its photos."""
    chosen = sorted(shared_photos(systems), key=lambda photo: digest(seed, photo))[:max_photos]
    pictures = [min((system.pictures[photo] for system in systems), key=lambda p: p.path.name) for photo in chosen]
    check(pictures)
    uses = Counter(picture.path.name.casefold() for picture in pictures)

    def id_of(photo: str, text: str) -> str:
        return f"c{digest(photo, text)[:12]}"

    photos, names = {}, {}
    for photo, picture in zip(chosen, pictures, strict=True):
        texts = sorted({system.captions[photo] for system in systems}, key=lambda text: digest(seed, photo, text))
        image, name = _path_in_sheet(picture), picture.path.name
        photos[image] = {id_of(photo, text): text for text in texts}
        names[image] = name if uses[name.casefold()] == 1 else f"{photo[:12]}/{name}"
    runs = {system.name: [id_of(photo, system.captions[photo]) for photo in chosen] for system in systems}
    sources = {system.name: str(system.source) for system in systems}
    return Key(photos, runs, sources, seed, caveats(systems), names, details), pictures


def _span_in_page(text: str, start: int, end: int) -> list[int]:
    """JavaScript counts in UTF-16 units."""
    return [len(text[:offset].encode("utf-16-le")) // 2 for offset in (start, end)]


def _page_content(
    key: Key, mentions: dict[str, list[Mention]], details: dict[str, list[dict[str, Any]]]
) -> dict[str, Any]:
    """An object, or a detail with the same statement, is listed once for all the captions of a photo."""
    photos = []
    for image, captions in key.photos.items():
        objects: dict[str, dict[str, Any]] = {}
        stated: dict[tuple[str, str], dict[str, Any]] = {}
        for at, (id_, text) in enumerate(captions.items()):
            for mention in mentions[id_]:
                entry = objects.setdefault(mention.name, {"name": mention.word, "spans": {}})
                entry["spans"][at] = _span_in_page(text, mention.start, mention.end)
            for detail in details.get(id_, ()):
                kind, claim, start = detail["kind"], detail["claim"], detail["start"]
                entry = stated.setdefault((kind, claim), {"name": claim, "kind": kind, "spans": {}, "about": {}})
                entry["spans"][at] = _span_in_page(text, start, start + len(detail["quote"]))
                entry["about"][at] = detail["about"]
        texts = [{"id": id_, "text": text} for id_, text in captions.items()]
        photo = {"image": image, "captions": texts, "objects": list(objects.values())}
        photos.append(photo | ({"details": list(stated.values())} if key.details else {}))
    return {"id": digest(photos)[:16], "photos": photos}


def _write_page(path: Path, content: dict[str, Any], rules: str) -> None:
    """A page that is there keeps its id and suggestions, since a browser may hold labels for them."""
    if path.exists() and (earlier := _PAGE_CONTENT.search(read_text(path))):
        with schema_of(path):
            content = json.loads(earlier[1])
    script = "\n".join(['"use strict";', *(read_text(_HERE / f"{name}.js") for name in ("store", "work", "sheet"))])
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(read_text(_HERE / "sheet.html"))
    script_digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    write_text(
        path, template.render(sheet=content, rules=rules, script=script, script_digest=script_digest, kinds=DETAILS)
    )


def _write_pixels(path: Path, picture: Picture) -> None:
    """A file that is there stays, as somebody may have blurred it, unless it is a copy of the photo's own file."""
    if not path.exists() or Picture(path).key == picture.key:
        image = picture.open()
        image.info = {}
        with replacing(path) as scratch:
            if path.suffix.lower() == ".png":
                image.save(scratch, "PNG", compress_level=3)
            else:
                image.save(scratch, "JPEG", quality=95, subsampling=0)


def write_sheet(folder: Path, key: Key, pictures: Sequence[Picture]) -> None:
    """Write or complete the sheet in `folder`. Its text files may hold somebody's labels, and are never replaced."""
    for image, picture in zip(key.photos, pictures, strict=True):
        _write_pixels(folder / image, picture)
    texts = {id_: text for captions in key.photos.values() for id_, text in captions.items()}
    mentions = {id_: first_mentions(text) for id_, text in texts.items()}
    details = {id_: suggested_details(text) for id_, text in texts.items() if key.details}
    lines = []
    for image, captions in key.photos.items():
        for id_, text in captions.items():
            objects = [{"word": text[mention.start : mention.end], "verdict": None} for mention in mentions[id_]]
            row = {"id": id_, "image": image, "caption": text, "objects": objects}
            row |= {"details": [detail | {"verdict": None} for detail in details[id_]]} if key.details else {}
            lines.append(json_line(row | {"labeller": ""}))
    rules = key.rules + _FILLING_IN + _FILLING_IN_DETAILS * key.details
    for name, content in {"sheet.jsonl": "".join(lines), "rules.txt": rules}.items():
        if not (folder / name).exists():
            write_text(folder / name, content)
    _write_page(folder / "sheet.html", _page_content(key, mentions, details), key.rules)
