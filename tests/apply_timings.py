"""Where `apply` spends its time. `python tests/apply_timings.py MODEL SLIDE...`, with a cache that lacks the slides."""

import sys
import tempfile
import time
from collections import Counter

import cleanslide
from cleanslide.detection.process import Process
from cleanslide.runs.local import LocalExecutor

seconds, call = Counter(), Process.call


def timed_call(*arguments, **more):
    began = time.perf_counter()
    answer = call(*arguments, **more)
    seconds["Of these, in the detector"] += time.perf_counter() - began
    return answer


def in_turn(executor, plan):
    for task in map(plan.tasks.get, plan.pending()):
        began = time.perf_counter()
        list(task.run(executor._context))
        seconds[task.stage] += time.perf_counter() - began
    return {}


if __name__ == "__main__":
    Process.call, LocalExecutor.execute, began = timed_call, in_turn, time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        slides = cleanslide.apply(sys.argv[1], sys.argv[2:], out=out).slides
    print(*(f"{stage}: {taken:.1f} s" for stage, taken in seconds.items()), sep="\n")
    flagged = sum(each.flagged_mm2 for each in slides) / sum(each.tissue_mm2 for each in slides)
    print(f"In all: {time.perf_counter() - began:.1f} s. Flagged: {flagged:.1%}.")
