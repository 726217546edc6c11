"""Compares the installed package with a live framework: results, gradients and refusals.

Where the two differ, the case must come under a deliberate departure, and Transom must then agree
with what the framework gives for an equivalent call that it handles well.
"""

import argparse
import collections
import importlib
import itertools
import math
import sys

import numpy as np
from cases import FLOATS, Dice

# Of the largest output, as promised for float32 sums.
TOLERANCE = 2e-5
MAX_SHOWN = 20
# Of each operator's cases, at least this share must have their values compared. Otherwise a mistake
# in the cases could have both sides refuse them all.
MIN_COMPARED_SHARE = 0.1
# How far the number of dropped values may lie from its mean, in standard deviations. Of the 4 x 64
# values of a case, chance alone goes further less than once in a billion cases.
MAX_DEVIATIONS = 7
EQUAL = "equal"
CLOSE = "within 2e-5 of float64"


def attempt(run, case, refusals):
    """The results, or None for a refusal. Any other exception is a fault of the comparison."""
    try:
        return run(case)
    except refusals:
        return None


def drops_alike(case, ours, theirs):
    """The masks differ, so this checks the kept values and how many were dropped."""
    x = case.arrays[0].astype(np.float64)
    rate = case.options.get("p", case.options.get("rate")) * case.options.get("training", True)
    kept = ours != 0
    kept_by_both = kept & (theirs != 0)
    if not np.array_equal(ours[kept_by_both], theirs[kept_by_both]):
        return False
    # TensorFlow shares each draw along the axes on which its noise shape is 1.
    noise_shape = case.options.get("noise_shape") or x.shape
    noise_shape = [*[1] * (x.ndim - len(noise_shape)), *noise_shape]
    shared = tuple(axis for axis, size in enumerate(noise_shape) if size == 1)
    drawn = kept.any(axis=shared, keepdims=True)
    if not np.array_equal(kept, drawn & (x != 0)):
        return False
    deviation = math.sqrt(drawn.size * rate * (1 - rate))
    # Near a rate of 0 or 1 the count is far from normal, and a few more are likely enough.
    allowed = MAX_DEVIATIONS * (deviation + 1) if 0 < rate < 1 else 0
    return abs(np.count_nonzero(~drawn) - rate * drawn.size) <= allowed


def is_inexact(case):
    """Winograd, and PyTorch's two divisions of an adaptive average, round on whole numbers.

    So does the gradient of an average, which adds up quotients.
    """
    if case.family == "adaptive_avg_pool" or (case.backward and case.family == "avg_pool"):
        return case.dtype in ("float32", "float64")
    if (case.op, case.axes, case.dtype) == ("avg_pool", 3, "float64"):
        return True  # TensorFlow can answer only in float32.
    return case.rounded or ("conv" in case.op and case.dtype == "float32")


def is_close(ours, theirs):
    return np.abs(ours - theirs).max(initial=0) <= TOLERANCE * np.abs(theirs).max(initial=0)


def agree(case, ours, theirs):
    if ours is None or theirs is None:
        return ours is theirs
    if [part.shape for part in ours] != [part.shape for part in theirs]:
        return False
    if not case.rounded and [part.dtype for part in ours] != [part.dtype for part in theirs]:
        return False
    if case.dtype in FLOATS:
        ours, theirs = ([part.astype(np.float64) for part in side] for side in (ours, theirs))
    if case.op == "dropout":
        return drops_alike(case, ours[0], theirs[0])
    if is_inexact(case):
        return all(map(is_close, ours, theirs))
    return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(ours, theirs, strict=True))


def judge(framework, case):
    """How the case came out, or None if Transom is wrong."""
    ours = attempt(framework.ours, case, (ValueError, TypeError))
    refusals = framework.REFUSALS
    if case.rounded:
        theirs = attempt(framework.plainly, case, refusals)
        return CLOSE if ours and agree(case, ours, theirs) else None
    theirs = attempt(framework.theirs, case, refusals)
    departure = framework.departure(case, theirs)
    # Where a departure applies, agreeing with the framework's refusal is not enough.
    if departure is not None and not agree(case, ours, attempt(framework.plainly, case, refusals)):
        return None
    if agree(case, ours, theirs):
        return "refused by both" if ours is None else EQUAL
    return departure and f"on purpose: {departure}"


def compare(framework, axes, seed, fraction):
    """Runs the cases with so many spatial axes, prints their outcomes, and says if all is well."""
    outcomes = collections.Counter()
    tried, compared = collections.Counter(), collections.Counter()
    with_gradients = 0
    plain = Dice(seed, axes, fraction, awkward=False)
    awkward = Dice(seed + 1, axes, fraction / 3, awkward=True)
    for case in itertools.chain(framework.cases(plain), framework.cases(awkward)):
        outcome = judge(framework, case) or "DIFFERENT"
        outcomes[outcome] += 1
        tried[case.op] += 1
        compared[case.op] += outcome in (EQUAL, CLOSE)
        with_gradients += outcome in (EQUAL, CLOSE) and case.backward
        if outcome == "DIFFERENT" and outcomes[outcome] <= MAX_SHOWN:
            print("differs:", case, flush=True)

    print(
        f"{framework.VERSION}, {axes}-D: {outcomes.total():,} cases, {outcomes['DIFFERENT']:,} "
        f"differ; both accept and agree on {compared.total():,}, {with_gradients:,} with gradients"
    )
    for outcome, count in outcomes.most_common():
        print(f"{count:>9,}  {outcome}", flush=True)
    operators = framework.operators(axes)
    starved = [op for op in operators if compared[op] <= MIN_COMPARED_SHARE * tried[op]]
    for op in starved:
        print(f"too few cases of {op} had their values compared: {compared[op]} of {tried[op]}")
    return not outcomes["DIFFERENT"] and not starved


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=["torch", "tf"])
    parser.add_argument("--fraction", type=float, default=1, help="the share of cases to run")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--axes", type=int, nargs="+", choices=[1, 2, 3], default=[1, 2, 3])
    arguments = parser.parse_args()

    framework = importlib.import_module(f"with_{arguments.framework}")
    passed = [compare(framework, n, arguments.seed, arguments.fraction) for n in arguments.axes]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
