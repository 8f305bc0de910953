"""Which rows run together, within the limits that the free memory sets."""

from collections.abc import Iterable
from dataclasses import dataclass

# Beyond these, a step's time grows as fast as its rows do.
_MOST_ROWS = {"cpu": 64, "accelerator": 512}
_PASS_TOKENS = {"cpu": 4096, "accelerator": 16384}
_USABLE_SHARE = {"cpu": 0.5, "accelerator": 0.85}
_REFILLS = 16
_LOGIT_COPIES = 4  # in fp32 for each row: the logits, and what a decoder or a sampler makes of them
# The decoding steps between two moves of the keys and values. On a GPU, each move also ends the recorded graphs.
SPARE_COLUMNS = {"cpu": 32, "accelerator": 128}


@dataclass(frozen=True)
class Limits:
    rows: int
    tokens: int  # the rows times the longest row, once it has all its new tokens
    pass_tokens: int  # in one pass over prompts

    @classmethod
    def within(
        cls, free_bytes: float, token_bytes: int, activation_bytes: int, vocabulary: int, on_cpu: bool = False
    ) -> "Limits":
        """For the memory beside the weights. A token takes `token_bytes` while kept, and more in a pass."""
        kind = "cpu" if on_cpu else "accelerator"
        usable, passing = _USABLE_SHARE[kind] * free_bytes, activation_bytes + 2 * token_bytes
        pass_tokens = min(_PASS_TOKENS[kind], _rounded(usable / 4 / passing))
        row_bytes = 4 * _LOGIT_COPIES * vocabulary + SPARE_COLUMNS[kind] * token_bytes
        rows = min(_MOST_ROWS[kind], _rounded(usable / 8 / row_bytes))
        return cls(rows, _rounded((usable - pass_tokens * passing - rows * row_bytes) / token_bytes), pass_tokens)

    def rows_of(self, tokens: int) -> int:
        """How many rows of that length run together."""
        return max(min(self.rows, self.tokens // tokens), 1)


def _rounded(number: float) -> int:
    """Down to three binary digits, so that a little more or less free memory gives the same batches."""
    whole = max(int(number), 1)
    dropped = max(whole.bit_length() - 3, 0)
    return whole >> dropped << dropped


@dataclass(frozen=True)
class Job:
    key: str
    prompt_tokens: int
    most_tokens: int  # with all the new tokens that it may get


class Scheduler:
    """Takes jobs in groups, one for each image, and starts them in order as others end. A job has `width` rows.

    A group starts together if it ever can, since it then shares one pass over its image. A full batch is refilled
    once a sixteenth of it has ended, since a pass over one prompt costs nearly as much as one over many.

    >>> scheduler = Scheduler([[Job(key, 5, 10)] for key in "abc"], Limits(rows=2, tokens=99, pass_tokens=99))
    >>> first, second = scheduler.admit()
    >>> scheduler.admit(), scheduler.release(first.key), [job.key for job in scheduler.admit()]
    ([], None, ['c'])
    """

    def __init__(self, groups: Iterable[list[Job]], limits: Limits, width: int = 1) -> None:
        self.limits, self.width = limits, width
        self.running: dict[str, int] = {}  # each job's most_tokens
        self.peak = 0  # the most jobs that have run together
        self._groups, self._waiting = iter(groups), list[Job]()
        self._refill_at: int | None = None  # while the batch is full, the number of jobs at which others may start

    def admit(self) -> list[Job]:
        """The jobs that start now, with one pass over their prompts. A job that runs alone is never too large."""
        admitted: list[Job] = []
        if self._refill_at is not None and len(self.running) > self._refill_at:
            return admitted
        while not self.running or (len(self.running) + 1) * self.width <= self.limits.rows:
            self._waiting = self._waiting or next(self._groups, [])
            if not (count := self._fitting(admitted)):
                break
            started, self._waiting = self._waiting[:count], self._waiting[count:]
            self.running |= {job.key: job.most_tokens for job in started}
            self.peak = max(self.peak, len(self.running))
            admitted += started
        self._refill_at = None if admitted else len(self.running) - len(self.running) // _REFILLS
        return admitted

    def _fitting(self, admitted: list[Job]) -> int:
        """How many of the waiting group can join."""
        if not (group := self._waiting):
            return 0
        longest, prompt = max(job.most_tokens for job in group), max(job.prompt_tokens for job in (*group, *admitted))
        in_pass = max(self.limits.pass_tokens // prompt // self.width, 1)
        places = max(self.limits.rows_of(max([longest, *self.running.values()])) // self.width, 1)
        free = max(min(places - len(self.running), in_pass - len(admitted)), 0)
        if len(group) <= min(in_pass, self.limits.rows_of(longest) // self.width):
            return len(group) if len(group) <= free else 0
        return min(free, len(group))

    def release(self, key: str) -> None:
        del self.running[key]
