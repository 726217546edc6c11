"""What the comparisons with both frameworks share: cases, small geometries and test data."""

import itertools
import math
import random
import re
from dataclasses import dataclass
from typing import NamedTuple

import ml_dtypes  # noqa: F401  (gives NumPy the name "bfloat16")
import numpy as np

HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64")

# The types that either framework takes.
CONVOLUTION_TYPES = (*FLOATS, "int8", "uint8", "int16", "int32", "int64")
TRANSPOSED_TYPES = (*FLOATS, "int32", "int64")
AVERAGE_TYPES = (*FLOATS, "int64")

# For large cases, by the number of spatial axes.
LARGE_SIZES = {1: (21, 700), 2: (13, 60), 3: (7, 14)}
LARGE_KERNELS = {
    1: [1, 2, 3, 3, 4, 5, 7, 7, 11],
    2: [1, 2, 3, 3, 3, 4, 5, 7],
    3: [1, 2, 3, 3, 3, 4],
}


def output_gradient(shape, dtype):
    """Small whole numbers that follow from the shape, so that both sides use the same."""
    i = np.arange(1, math.prod(shape) + 1)
    return (i * i % 11 - 5).reshape(shape).astype(dtype)


@dataclass
class Case:
    op: str
    # The number of spatial axes.
    axes: int
    arrays: list
    options: dict
    # For PyTorch, how the input lies in memory.
    channels_last: bool = False
    # Holds real numbers, whose sums depend on their order, and is compared with float64.
    rounded: bool = False
    # The results end with the gradients of the floating-point arrays.
    backward: bool = False

    @property
    def family(self):
        """The operator's name without its "1d", "2d" or "3d"."""
        return re.sub(r"[123]d", "", self.op)

    @property
    def dtype(self):
        return self.arrays[0].dtype.name

    def __str__(self):
        shapes = ", ".join(f"{array.dtype}{list(array.shape)}" for array in self.arrays)
        notes = " channels_last" * self.channels_last + " backward" * self.backward
        return f"{self.op}({shapes}, {self.options}){notes}"


class Axis(NamedTuple):
    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def extent(self):
        return (self.kernel - 1) * self.dilation + 1

    def output(self, same=False):
        if same:
            return -(-self.size // self.stride)
        return (self.size + self.before + self.after - self.extent) // self.stride + 1


class Dice(random.Random):
    """Draws cases. They have `axes` spatial axes, and are the share `fraction` of all.

    Only `awkward` dice add empty batches, unsupported types and wrong output sizes, which would
    otherwise keep some geometries' values from being compared.
    """

    def __init__(self, seed, axes, fraction, awkward):
        super().__init__(seed)
        self.axes = axes
        self.fraction = fraction
        self.awkward = awkward
        self.numpy = np.random.default_rng(seed)

    def planes(self, pads, dilations=(1, 2, 3), works=lambda axis: axis.output() >= 1):
        """Every small axis, once as the height and once as the width, or in one place of a volume.

        The other axes differ, and each `works`, so that it hides nothing by being refused.
        """
        axes = [
            Axis(*numbers, *pad)
            for *numbers, pad in itertools.product(
                range(1, 10), range(1, 6), range(1, 5), dilations, pads
            )
        ]
        partners = [axis for axis in axes if works(axis)]
        if self.axes == 3:
            partners = [axis for axis in partners if axis.size <= 4 and axis.kernel <= 3]
        for axis in axes:
            for place in [self.randrange(3)] if self.axes == 3 else range(self.axes):
                if self.random() < self.fraction:
                    others = [other for other in self.sample(partners, 3) if other != axis]
                    yield (*others[:place], axis, *others[place : self.axes - 1])

    def times(self, count):
        return range(max(round(count * self.fraction), 1))

    def large_plane(self, most_dilation=2):
        """Mostly square windows, as in real networks, on images that are not."""
        axes = []
        for _ in range(self.axes):
            if not axes or self.random() < 0.3:
                kernel = self.choice(LARGE_KERNELS[self.axes])
                stride = self.choice([1, 1, 1, 2, 2, 3])
                dilation = self.choice([1, 1, 1, most_dilation])
                pad = self.randint(0, kernel // 2)
            axes.append(
                Axis(self.randint(*LARGE_SIZES[self.axes]), kernel, stride, dilation, pad, pad)
            )
        return axes

    def large_channels(self):
        """Groups, and the input and output channels of each."""
        return self.choice(
            [
                (1, self.randint(1, 4), self.randint(1, 70)),
                (1, self.randint(8, 70), self.randint(1, 70)),
                (1, self.choice([32, 64]), self.choice([32, 64])),
                (self.randint(2, 4), self.randint(1, 17), self.randint(1, 17)),
                (self.randint(2, 70), 1, self.choice([1, 1, 2])),
            ]
        )

    def large_times(self, count):
        """A large volume costs as much as several images."""
        return self.times(count / 3 if self.axes == 3 else count)

    def backward(self, dtype):
        return dtype in ("float32", "float64") and self.random() < 0.5

    def mishap(self):
        return self.awkward and self.random() < 0.2

    def dtype(self, supported):
        if self.mishap():
            return self.choice(INTEGERS)
        return "float32" if self.random() < 0.5 else self.choice(supported)

    def batch(self):
        return 0 if self.mishap() else self.randint(1, 2)

    def whole(self, shape, dtype):
        """Small whole numbers: their sums are exact in any order, and maxima often tie."""
        return self.numpy.integers(-4, 5, shape).astype(dtype)

    def real(self, shape, dtype="float32"):
        return self.numpy.standard_normal(shape).astype(dtype)


def widen(array):
    return array.astype(np.float64)


def narrow(array, dtype):
    """Rounds to a floating-point type; truncates and wraps into an integer type."""
    if dtype in FLOATS:
        return array.astype(dtype)
    # Only a maximum of padding alone is infinite, and for integers that is their least value.
    return np.where(np.isinf(array), np.iinfo(dtype).min, array).astype(np.int64).astype(dtype)
