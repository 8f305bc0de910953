"""What a shared file must not hold: thumbnails of the training photos, and folders of this machine."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from lit_hallu.files import digest, read_json, schema_of, write_json


@dataclass(frozen=True)
class PrivateRecord:
    """The facts of a head that stay where it was trained. The head holds only the record's `key`.

    It is kept in the cache, and in the run folder, which outlives the cache. It is never put into another folder,
    since users upload the one into which they saved a head.
    """

    model_name: str  # a hub id or a folder
    trained_on: list[str]  # `hash_photos`, with their thumbnails
    look_alikes: list[str]  # see `seen_pictures`

    @property
    def key(self) -> str:
        return digest(asdict(self))

    @staticmethod
    def _places(head: Path, cache: Path, key: str) -> tuple[Path, Path]:
        return head.with_suffix(".private.json"), cache / "heads" / f"{digest(key)}.json"

    def write(self, head: Path, cache: Path) -> None:
        beside, cached = self._places(head, cache, self.key)
        write_json(cached, asdict(self))
        if head.with_name("last.ckpt").exists():  # a run folder, whose checkpoint holds the same facts
            write_json(beside, asdict(self))

    @classmethod
    def find(cls, head: Path, cache: Path, key: str) -> Self | None:
        """The record with this key, or None for a head that came from elsewhere."""
        for path in filter(Path.is_file, cls._places(head, cache, key)):
            with schema_of(path):
                record = cls(**read_json(path))
            if record.key == key:
                return record
        return None
