"""Records a framework's answers to random calls, and replays ported code against them."""

import os
import pickle
import random
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

BUILD = Path(os.environ.get("TRANSOM_BUILD", Path(__file__).parents[2] / "build/release"))
# A few units in the last place of float32.
ROUNDING = 5e-7
# What is promised for sums of fractions, such as a variance.
SUMS = 2e-5
SHOWN_FAILURES = 8


@dataclass
class Case:
    call: str
    # The batch, the channels and the spatial axes, whatever the call's layout.
    shape: tuple
    channels_last: bool
    # The shapes of w and b, as far as the call has them.
    parameters: list = field(default_factory=list)
    exact: bool = True
    rounding: float = ROUNDING
    # Filled in by `record`. Channels come first in a trial, which is (input, results).
    tensors: list = field(default_factory=list)
    trials: list = field(default_factory=list)
    code: dict = field(default_factory=dict)


class Draw(random.Random):
    # The number of spatial axes of the case at hand.
    axes = 2

    def choose_axes(self):
        self.axes = self.choice([1, 2, 2, 3])

    def each(self, *choices, count=None):
        """One for each axis. They are all the same half of the time, as in most networks."""
        first, alike = self.choice(choices), self.one_in(2)
        return tuple(first if alike else self.choice(choices) for _ in range(count or self.axes))

    def pair(self, *choices):
        return self.each(*choices, count=2)

    def one_in(self, cases):
        return self.randrange(cases) == 0

    def images(self, channels=None):
        return (self.randint(1, 2), channels or self.randint(1, 3), *self.sides())

    def sides(self):
        return tuple(self.randint(1, (20, 12, 8)[self.axes - 1]) for _ in range(self.axes))

    def numbers(self, shape):
        values = np.random.default_rng(self.getrandbits(32)).integers(-9, 10, shape)
        return values.astype(np.float32)


def to_last(x, wanted=True):
    return np.moveaxis(x, 1, -1) if wanted else x


def call_in_layout(function, x, tensors, channels_last):
    """The results as a list. Like `x`, those of its rank have their channels first."""
    results = function(np.ascontiguousarray(to_last(x, channels_last)), *tensors)
    results = map(np.asarray, results if isinstance(results, tuple | list) else [results])
    return [np.moveaxis(y, -1, 1) if channels_last and y.ndim == x.ndim else y for y in results]


def check(case, results, expected):
    for got, wanted in zip(results, expected, strict=True):
        assert got.shape == wanted.shape, f"the shape is {got.shape}, not {wanted.shape}"
        if case.exact:
            np.testing.assert_array_equal(got, wanted)
        else:
            largest = max(1, np.abs(wanted).max())
            np.testing.assert_allclose(got, wanted, rtol=0, atol=case.rounding * largest)


def transom(*arguments):
    done = subprocess.run(
        [BUILD / "transom", *map(str, arguments)], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_and_port(case, folder):
    x, expected = case.trials[0]

    def run(x, *tensors):
        files = [folder / f"{name}.npy" for name in ("x", "w", "b", "y", "i")]
        for file, tensor in zip(files, [x, *tensors], strict=False):
            np.save(file, tensor)
        given = ["--weights", files[1], "--bias", files[2]][: 2 * len(tensors)]
        wanted = ["-o", files[3], "--save-indices", files[4]][: 2 * len(expected)]
        if tensors and tensors[0].ndim == 1:
            # A norm takes its weights only as a layer of a network.
            (folder / "one.net").write_text(case.call)
            np.savez(folder / "one.npz", **{"0.weight": tensors[0], "0.bias": tensors[1]})
            transom("run", folder / "one.net", files[0], "--weights", folder / "one.npz", *wanted)
            given = []
        else:
            transom("run", case.call, files[0], "--exact", *given, *wanted)
        for target in ("torch", "tf", "onnx"):
            try:
                code = transom("port", case.call, files[0], *given[:2], "--to", target)
                case.code[target] = code
            except AssertionError as refusal:
                if target != "onnx" or "ONNX" not in str(refusal):
                    raise
        return [np.load(file) for file in wanted[1::2]]

    check(case, call_in_layout(run, x, case.tensors, case.channels_last), expected)


def report(title, count, failures):
    for failure in failures[:SHOWN_FAILURES]:
        print(failure, end="\n\n")
    print(f"{title}: {count} calls, {len(failures)} differ", flush=True)
    return bool(failures) or count == 0


def record(file, count, seed, draw_case, evaluate, refusals):
    """`evaluate(call, x, *tensors)` raises one of `refusals` where the framework refuses."""
    draw = Draw(seed)
    cases, seen, failures = [], set(), []

    def add_trial(case, shape):
        x = draw.numbers(shape)
        try:
            results = call_in_layout(
                lambda *tensors: evaluate(case.call, *tensors), x, case.tensors, case.channels_last
            )
        except refusals:
            return
        if results[0].size:
            case.trials.append((x, results))

    with tempfile.TemporaryDirectory() as folder:
        while len(cases) < count:
            draw.choose_axes()
            case = draw_case(draw)
            case.tensors = [draw.numbers(shape) for shape in case.parameters]
            add_trial(case, case.shape)
            if not case.trials or (case.call, case.shape) in seen:
                continue
            seen.add((case.call, case.shape))
            for _ in range(3):
                add_trial(case, (*case.shape[:2], *draw.sides()))
            cases.append(case)
            try:
                run_and_port(case, Path(folder))
            except AssertionError as error:
                failures.append(f"{case.call} on {case.shape}\n{error}")
    Path(file).write_bytes(pickle.dumps(cases))
    return report(f"{Path(file).name} in transom run", len(cases), failures)


def replay(file, target, title, execute, skip=lambda case: False):
    """`execute(names, x, *tensors)` runs ported code whose globals are `names`."""
    cases = pickle.loads(Path(file).read_bytes())
    cases = [case for case in cases if target in case.code and not skip(case)]
    failures = []
    general = 0
    for case in cases:
        code = case.code[target]
        every_size = "Holds for every input size" in code
        general += every_size
        for x, expected in case.trials if every_size else case.trials[:1]:
            try:
                names = {}
                exec(code, names)
                results = call_in_layout(
                    lambda *tensors, names=names: execute(names, *tensors),
                    x,
                    case.tensors,
                    channels_last=target == "tf" if "# x is" in code else case.channels_last,
                )
                check(case, results, expected)
            except Exception as error:
                failures.append(f"{code}ported for {case.shape}, run on {x.shape}\n{error}")
                break
    title = f"{Path(file).name} ported to {title} ({general} for every size)"
    return report(title, len(cases), failures)


def main(record_one, replay_one):
    mode, *arguments = sys.argv[1:]
    if mode == "record":
        sys.exit(record_one(arguments[0], *map(int, arguments[1:])))
    sys.exit(any([replay_one(file) for file in arguments]))
