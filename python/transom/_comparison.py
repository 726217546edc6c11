"""Runs a model and its port on the same input."""

from collections.abc import Callable, Sequence

import numpy as np

from transom._live import Shapes
from transom._types import Array

_Run = Callable[[list[Array]], Sequence[Array]]


def _move_channels(x: Array, ranks: Sequence[int], to_last: bool) -> Array:
    if x.ndim not in ranks:
        return x
    return np.ascontiguousarray(np.moveaxis(x, *((1, -1) if to_last else (-1, 1))))


def compare(
    source: _Run, port: _Run, shapes: Shapes, given: Array, moved: Sequence[int], port_last: bool
) -> tuple[float, float]:
    """The largest difference and the largest finite result. Equal infinities and NaNs agree.

    `shapes` are those of the port's inputs. They get random numbers, unless `given` is an array.
    The two models have the channels at opposite ends in arrays whose rank is among `moved`.
    """
    random = np.random.default_rng(0)
    inputs = [
        _move_channels(random.standard_normal(shape, np.float32), moved, not port_last)
        for shape in shapes
    ]
    if hasattr(given, "shape"):
        values = given.detach().cpu().float() if hasattr(given, "detach") else given
        inputs[0] = np.asarray(values, np.float32)[: len(inputs[0])]
    expected = source(inputs)
    results = [
        _move_channels(y, moved, not port_last)
        for y in port([_move_channels(x, moved, port_last) for x in inputs])
    ]
    if [y.shape for y in results] != [y.shape for y in expected]:
        return float("inf"), 0
    got, wanted = (
        np.concatenate([y.ravel() for y in ys], dtype=float) for ys in (results, expected)
    )
    differs = (got != wanted) & ~(np.isnan(got) & np.isnan(wanted))
    difference = np.abs(got[differs] - wanted[differs]).max(initial=0)
    return float(difference), float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
