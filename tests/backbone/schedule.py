"""Counts the steps of a generation with the scheduler alone, to hold the engine against."""

from collections.abc import Iterable
from dataclasses import dataclass

from lit_hallu.backbone.engine.scheduler import Job, Limits, Scheduler


@dataclass(frozen=True)
class Schedule:
    rows: int  # the most that run together
    steps: int  # passes that give each running row a token
    prefills: int  # passes over prompts


def schedule(workload: Iterable[tuple[int, int]], max_new_tokens: int, limits: Limits) -> Schedule:
    """What `Backbone.generate` does with one prompt for each image, given as (prompt tokens, reply tokens).

    >>> schedule([(300, 500), *[(300, 100)] * 5], 512, Limits(rows=2, tokens=9999, pass_tokens=9999))
    Schedule(rows=2, steps=500, prefills=5)
    """
    jobs = {Job(str(at), prompt, prompt + max_new_tokens): reply for at, (prompt, reply) in enumerate(workload)}
    scheduler, step, prefills = Scheduler(([job] for job in jobs), limits), 0, 0
    ending: dict[int, list[Job]] = {}
    while True:
        while admitted := scheduler.admit():
            prefills += 1
            for job in admitted:
                ending.setdefault(step + min(jobs[job], max_new_tokens), []).append(job)
        if not ending:
            return Schedule(scheduler.peak, step, prefills)
        for job in ending.pop(step := min(ending)):
            scheduler.release(job.key)
