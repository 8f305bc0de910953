"""Progress: a bar in a terminal or a notebook, an occasional line in a pipe or a log file, and one switch."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

from lightning_utilities.core.rank_zero import rank_zero_only
from tqdm.auto import notebook_tqdm, std_tqdm, tqdm

_BAR_SECONDS, _LINE_SECONDS = 0.5, 20  # between two drawings
_COUNTS = "{n:.0f}/{total_fmt} {unit} [{elapsed}<{remaining}{postfix}]"
_shown = True


class _Lines(std_tqdm):
    """Writes whole lines, where a bar would draw over itself."""

    @staticmethod
    def status_printer(file: Any) -> Callable[[str], None]:
        return lambda text: print(text, file=file, flush=True) if text else None

    def moveto(self, n: int) -> None:
        """There is no cursor to move."""

    def clear(self, nolock: bool = False) -> None:
        """There is nothing to wipe."""

    def close(self) -> None:
        self.delay = float("inf")  # tqdm then takes the bar for one that it never drew, and wipes nothing
        super().close()


def enable(shown: bool) -> bool:
    """Switch all of lit_hallu's progress on or off, and return the former setting. `TQDM_DISABLE=1` also hides it.

    Args:
        shown: Whether bars and lines of progress are shown.
    """
    global _shown
    former, _shown = _shown, shown
    return former


def progress(
    label: str, items: Iterable[Any] | None = None, total: float | None = None, unit: str = "item", shown: bool = True
) -> Any:
    """A tqdm bar on stderr that names its stage. Iterate over it, or use it in `with` and call `update`.

    It appears at the first update after a short wait, so a quick stage shows nothing, and no bar stands at 0.

    >>> sum(progress("Adding", range(4)))
    6
    """
    drawn = sys.stderr.isatty() or notebook_tqdm is not std_tqdm
    seconds = _BAR_SECONDS if drawn else _LINE_SECONDS
    options: dict[str, Any] = {"bar_format": f"{{desc}}: {{percentage:.1f}}% {'|{bar}| ' * drawn}{_COUNTS}"}
    if not (shown and _shown and getattr(rank_zero_only, "rank", 0) == 0):
        options["disable"] = True
    # With miniters=0, a fraction of an item redraws the bar too.
    return (tqdm if drawn else _Lines)(
        items,
        label,
        total,
        leave=False,
        unit=unit + ("es" if unit.endswith("ch") else "s"),
        miniters=0,
        mininterval=seconds,
        delay=seconds,
        smoothing=0,
        **options,
    )
