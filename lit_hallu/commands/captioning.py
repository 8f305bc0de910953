"""`caption`: a caption for each image, by any decoder."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.runs import run_folder
from lit_hallu.components import TokenLimit
from lit_hallu.data.pictures import check, find_images_counted
from lit_hallu.decoding.remarks import remarks
from lit_hallu.errors import writing
from lit_hallu.files import json_line, write_json
from lit_hallu.messages import Prompt, Reply
from lit_hallu.progress import progress
from lit_hallu.reporting.captions import write_captions
from lit_hallu.reporting.report import where_to_look
from lit_hallu.vlm import PROMPT

_ROWS_BETWEEN_WRITES = 256


@dataclass(frozen=True)
class Captions:
    """Iterating gives each image's path and `Reply`."""

    folder: Path
    replies: dict[Path, Reply]
    notes: list[str]

    def __iter__(self) -> Iterator[tuple[Path, Reply]]:
        return iter(self.replies.items())

    def __str__(self) -> str:
        return "\n".join(
            [f"{len(self.replies)} caption(s) are in captions.jsonl.", *self.notes, where_to_look(self.folder)]
        )


def _line(path: Path, reply: Reply) -> str:
    return json_line({"image": str(path), "caption": reply.text, "truncated": reply.truncated} | reply.details)


def caption_images(settings: Settings, show: Callable[[Path, Reply], None]) -> Captions:
    file, decoder = build.trained(settings), build.component(settings, "decoder")
    vlm = build.vlm(settings, assisted=True)
    text, limit = settings.get("caption.prompt", str, PROMPT), settings.get("caption.max_new_tokens", TokenLimit, 512)
    ranks, place = vlm.backbone.ranks, settings["images"]
    has_data = settings.peek("extract.mode", str) == "offline" and (
        settings.is_set("data.root") or settings.peek("data.demo")
    )
    data = build.dataset(settings, ranks) if has_data else None
    settings["seed"]
    settings.refuse_unread()
    pictures, notes = find_images_counted(place, vlm.cache)
    check(pictures)
    backbone, head = vlm.writer.changed_by(file)
    decoder, prompts = decoder.bind(backbone), [Prompt(picture, text) for picture in pictures]
    inputs = {
        "images": [(str(picture.path), picture.key) for picture in pictures],
        "model": backbone.describe(),
        "head": head and head.key,
        "decoder": decoder.describe(),
    }

    def source_captions() -> list[str]:
        return build.training_captions(data) if data else [reply.text for reply in backbone.generate(prompts, limit)]

    with run_folder("caption", settings, inputs, ranks) as folder:
        decoder.prepare(folder, source_captions)
        replies: dict[Path, Reply] = {}
        size, partial = max(_ROWS_BETWEEN_WRITES // decoder.n, 1) * ranks.size, folder / "captions.partial"
        with progress("Images", total=len(prompts)) as bar:
            for start in range(0, len(prompts), size):  # after a stop, the cache writes the first lines again
                batch = decoder.generate(prompts[start : start + size], limit, head, "Captioning")
                bar.update(len(batch))
                new = {
                    picture.path: reply for picture, reply in zip(pictures[start : start + size], batch, strict=True)
                }
                replies |= new
                if ranks.rank == 0:
                    with writing(partial), partial.open("a" if start else "w", encoding="utf-8") as output:
                        output.writelines(_line(path, reply) for path, reply in new.items())
                    for path, reply in new.items():
                        show(path, reply)
        notes += [
            *remarks(list(replies.values())),
            *(file.notes(vlm.backbone) if file else ()),
            *vlm.backbone.notes,
        ]
        if ranks.rank == 0:
            provenance = {"command": "caption", "model": inputs["model"], "data": {"root": place}}
            provenance |= {"head": inputs["head"], "head_card": file and file.card, "decoding": inputs["decoder"]}
            provenance["benchmarks"] = {"texts": {"first_prompt": text, "max_new_tokens": limit}}
            write_json(folder / "provenance.json", provenance)
            write_captions(folder, provenance, pictures, list(replies.values()), notes)
            partial.replace(folder / "captions.jsonl")
    return Captions(folder, replies, notes)
