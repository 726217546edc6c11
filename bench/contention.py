"""Mean times on a machine that is busy, shared or given too many threads, beside a rival's.

The rival is ONNX Runtime for inference and PyTorch for the training step. Each contestant is a
process of its own. Trouble comes and goes with the scheduler, so a slowdown is the worst of several
rounds over the best idle one.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from division import print_predictions
from onnx_models import onnx_model

ROOT = Path(__file__).parents[1]
WORKLOADS = ("ResNet-18", "MobileNet v2", "training step")
# Longer than either rival's workers spin after their last call.
SETTLE_SECONDS = 0.25


@contextmanager
def running(line: list[str | Path], **options: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(line, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Runner:
    """A process that has run its model, and runs it again for as long as it is told to."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process
        self._tasks = Path(f"/proc/{process.pid}/task")
        self.start(0)
        self.mean_seconds()

    def start(self, seconds: float) -> None:
        print(seconds, file=self._process.stdin, flush=True)

    def mean_seconds(self) -> float:
        assert self._process.stdout
        return float(self._process.stdout.readline())

    def threads(self) -> set[Path]:
        return set(self._tasks.iterdir())

    def cpu_seconds(self) -> float:
        stats = [(thread / "schedstat").read_text() for thread in self.threads()]
        return sum(int(stat.split()[0]) for stat in stats) / 1e9


@dataclass
class Contestant:
    line: list[str | Path]
    options: argparse.Namespace
    processes: ExitStack

    def new_runner(self, threads: int) -> Runner:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return Runner(self.processes.enter_context(running([*self.line, str(threads)], **pipes)))

    def rounds(self, *runners: Runner) -> list[float]:
        """The mean time in each round of the slowest runner. They all run at once."""
        means = []
        for _ in range(self.options.rounds):
            for runner in runners:
                runner.start(self.options.seconds)
            means.append(max(runner.mean_seconds() for runner in runners))
        return means

    @cached_property
    def usual(self) -> Runner:
        return self.new_runner(self.options.threads)

    @cached_property
    def idle_seconds(self) -> float:
        return min(self.rounds(self.usual))

    def slowdown(self, means: list[float]) -> str:
        time.sleep(SETTLE_SECONDS)
        return f"{max(means) * 1e3:.2f} ms, {max(means) / self.idle_seconds:.2f}x"


def idle(contestant: Contestant) -> str:
    seconds, runner = contestant.idle_seconds, contestant.usual
    runner.start(0)
    runner.mean_seconds()
    time.sleep(0.05)
    before = runner.cpu_seconds()
    time.sleep(SETTLE_SECONDS)
    return f"{seconds * 1e3:.2f} ms, then {(runner.cpu_seconds() - before) * 1e3:.1f} ms of CPU"


def busy(contestant: Contestant) -> str:
    runner = contestant.usual
    with ExitStack() as loops:
        for _ in os.sched_getaffinity(0):
            loops.enter_context(running(["sh", "-c", "while :; do :; done"]))
        means = contestant.rounds(runner)
    return contestant.slowdown(means)


def two_copies(contestant: Contestant) -> str:
    second = contestant.new_runner(contestant.options.threads)
    return contestant.slowdown(contestant.rounds(contestant.usual, second))


def too_many_threads(contestant: Contestant) -> str:
    runner = contestant.new_runner(min(8 * contestant.options.threads, 256))
    before = runner.threads()
    slowdown = contestant.slowdown(contestant.rounds(runner))
    return f"{slowdown}, {len(runner.threads() - before)} new threads"


SITUATIONS: dict[str, tuple[Callable[[Contestant], str], str]] = {
    "idle": (idle, "no CPU from 50 ms after the last call"),
    "busy": (busy, "3.5x, and ONNX Runtime's"),
    "two-copies": (two_copies, "2.5x"),
    "many-threads": (too_many_threads, "1.5x, 0 new threads"),
}


def model_of(name: str, folder: Path) -> Path:
    return ROOT / "nets/digits.net" if name == "training step" else onnx_model(name, folder)


def print_times(
    models: dict[str, Path], situations: list[str], options: argparse.Namespace
) -> None:
    lines: list[list[str | Path]] = [[options.build / "bench/transom_runner"]]
    if not options.alone:
        lines.append([sys.executable, Path(__file__).with_name("rival_runner.py")])
    print(f"{options.threads} threads. {__doc__}")
    print("| workload | situation | target | Transom | rival |\n" + "| --- " * 5 + "|")
    for name, model in models.items():
        with ExitStack() as processes:
            contestants = [Contestant([*line, model], options, processes) for line in lines]
            for situation in situations:
                measure, target = SITUATIONS[situation]
                cells = [name, situation, target, *map(measure, contestants)]
                print("|", " | ".join(cells), "|", flush=True)
    print()


def main() -> None:
    parts = [*SITUATIONS, "division"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--workloads", default="", help="a pattern for their names")
    parser.add_argument("--alone", action="store_true", help="leave out the rivals")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.7, help="of each round")
    parser.add_argument("--predict", type=int, nargs="+", default=[8, 16, 64], metavar="THREADS")
    parser.add_argument("--worst", type=int, default=0, help="list this many ill-divided calls")
    parser.add_argument("--build", type=Path, default=ROOT / "build/release")
    parser.add_argument("--models", type=Path, default=ROOT / "build/models")
    options = parser.parse_args()
    info = subprocess.check_output([options.build / "transom", "info", "--json"])
    options.threads = json.loads(info)["threads"]

    names = [name for name in WORKLOADS if re.search(options.workloads, name, re.IGNORECASE)]
    models = {name: model_of(name, options.models) for name in names}
    if situations := [part for part in options.only if part in SITUATIONS]:
        print_times(models, situations, options)
    if "division" in options.only:
        tracer = options.build / "bench/transom_tracer"
        print_predictions(tracer, models, options.predict, options.worst)


if __name__ == "__main__":
    main()
