"""The benchmark's layers, and seeded tensors for them."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
OPS = ("conv", "conv_transpose", "max_pool", "avg_pool")


@dataclass(frozen=True)
class Layer:
    name: str
    family: str
    op: str
    batch: int
    size: int
    in_channels: int
    out_channels: int
    kernel: int
    stride: int = 1
    pad: int = 0
    dilation: int = 1
    groups: int = 1
    ceil_mode: int = 0
    set: str = "extra"
    axes: int = 2

    @property
    def pools(self) -> bool:
        return self.op.endswith("pool")

    @property
    def output_size(self) -> int:
        extent = (self.kernel - 1) * self.dilation + 1
        if self.op == "conv_transpose":
            return (self.size - 1) * self.stride - 2 * self.pad + extent
        slack = self.size + 2 * self.pad - extent + self.ceil_mode * (self.stride - 1)
        return slack // self.stride + 1

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.batch, *[self.output_size] * self.axes, self.out_channels)

    @property
    def multiply_adds(self) -> int:
        """Of the plain sums, with the taps on padding counted."""
        if self.pools:
            return 0
        size = self.size if self.op == "conv_transpose" else self.output_size
        filters = self.in_channels * self.out_channels // self.groups
        return self.batch * (size * self.kernel) ** self.axes * filters


@dataclass(frozen=True)
class Tensors:
    """An NHWC input, and weights in PyTorch's order."""

    input: Floats
    weights: Floats
    bias: Floats


def read_layers(name: str = "layers.csv") -> list[Layer]:
    with (Path(__file__).parent / name).open(newline="") as file:
        rows = list(csv.DictReader(file))
    return [Layer(**{k: int(v) if v.isdigit() else v for k, v in row.items()}) for row in rows]  # type: ignore[arg-type]


def tensors_for(layer: Layer) -> Tensors:
    random = np.random.default_rng(0)
    outer, inner = layer.out_channels, layer.in_channels
    if layer.op == "conv_transpose":
        outer, inner = inner, outer
    filters = (0,) if layer.pools else (outer, inner // layer.groups, *[layer.kernel] * layer.axes)
    images = (layer.batch, *[layer.size] * layer.axes, layer.in_channels)
    shapes = images, filters, layer.out_channels
    return Tensors(*(random.standard_normal(shape, dtype=np.float32) for shape in shapes))
