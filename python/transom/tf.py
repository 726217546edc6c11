"""TensorFlow's window operators, with the signatures and results of `tf.nn`.

Inputs are signals, images or volumes, with their axes in the order of `data_format`: "NWC", "NHWC"
and "NDHWC", or "NCW", "NCHW" and "NCDHW". `strides`, `dilations` and `ksize` are one number, one
for each spatial axis, or one for each axis. `padding` is "SAME", "VALID" or, where TensorFlow takes
that, a pair for each axis. The result is a PyTorch tensor for a PyTorch tensor and otherwise a
NumPy array. `name` is ignored, and keyword-only arguments are Transom's additions.
"""

from collections.abc import Sequence
from typing import NamedTuple, SupportsIndex, TypeAlias

from transom._loader import core
from transom._types import Array, Ints

__all__ = [
    "MaxPoolWithArgmax",
    "avg_pool",
    "conv1d",
    "conv1d_transpose",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "depthwise_conv2d",
    "dropout",
    "max_pool",
    "max_pool_with_argmax",
]

_Padding: TypeAlias = str | Sequence[Sequence[SupportsIndex]]


def conv1d(
    input: Array,
    filters: Array,
    stride: Ints | None,
    padding: str,
    data_format: str | None = "NWC",
    dilations: Ints | None = None,
    name: str | None = None,
    *,
    exact: bool = False,
    allow_tf32: bool = False,
) -> Array:
    """`conv2d` for signals. `filters` are [width, in_channels, out_channels]."""
    return core.tf_conv(
        1, input, filters, stride, padding, data_format, dilations, exact, allow_tf32
    )


def conv2d(
    input: Array,
    filters: Array,
    strides: Ints | None,
    padding: _Padding,
    data_format: str | None = "NHWC",
    dilations: Ints | None = None,
    name: str | None = None,
    *,
    exact: bool = False,
    allow_tf32: bool = False,
) -> Array:
    """Convolves `input` with `filters`, which are [height, width, in_channels, out_channels].

    An input with a multiple of `in_channels` is convolved in groups. `exact` allows direct sums
    only, and so no Winograd. `allow_tf32` lets a GPU round float32 operands to TF32.
    """
    return core.tf_conv(
        2, input, filters, strides, padding, data_format, dilations, exact, allow_tf32
    )


def conv3d(
    input: Array,
    filters: Array,
    strides: Ints | None,
    padding: str,
    data_format: str | None = "NDHWC",
    dilations: Ints | None = None,
    name: str | None = None,
    *,
    exact: bool = False,
    allow_tf32: bool = False,
) -> Array:
    """`conv2d` for volumes. `filters` are [depth, height, width, in_channels, out_channels]."""
    return core.tf_conv(
        3, input, filters, strides, padding, data_format, dilations, exact, allow_tf32
    )


def depthwise_conv2d(
    input: Array,
    filter: Array,
    strides: Ints | None,
    padding: _Padding,
    data_format: str | None = None,
    dilations: Ints | None = None,
    name: str | None = None,
    *,
    exact: bool = False,
    allow_tf32: bool = False,
) -> Array:
    """Convolves each channel on its own. `filter` is [height, width, channels, multiplier].

    Channel `c` gives the output channels from `c * multiplier` on.
    `exact` and `allow_tf32` are as in `conv2d`.
    """
    return core.tf_depthwise_conv2d(
        input, filter, strides, padding, data_format, dilations, exact, allow_tf32
    )


def conv1d_transpose(
    input: Array,
    filters: Array,
    output_shape: Sequence[SupportsIndex],
    strides: Ints | None,
    padding: str = "SAME",
    data_format: str | None = "NWC",
    dilations: Ints | None = None,
    name: str | None = None,
    *,
    exact: bool = False,
    allow_tf32: bool = False,
) -> Array:
    """`conv2d_transpose` for signals.

    `filters` are [width, out_channels, in_channels].
    """
    return core.tf_conv_transpose(
        1, input, filters, output_shape, strides, padding, data_format, dilations, exact, allow_tf32
    )


def conv2d_transpose(
    input: Array,
    filters: Array,
    output_shape: Sequence[SupportsIndex],
    strides: Ints | None,
    padding: _Padding = "SAME",
    data_format: str | None = "NHWC",
    dilations: Ints | None = None,
    name: str | None = None,
    *,
    exact: bool = False,
    allow_tf32: bool = False,
) -> Array:
    """Runs a convolution backwards. `filters` are [height, width, out_channels, in_channels].

    `output_shape` is any shape that `conv2d` would turn into the input's; the error for another
    lists the possible sizes. `exact` and `allow_tf32` are as in `conv2d`.
    """
    return core.tf_conv_transpose(
        2, input, filters, output_shape, strides, padding, data_format, dilations, exact, allow_tf32
    )


def conv3d_transpose(
    input: Array,
    filters: Array,
    output_shape: Sequence[SupportsIndex],
    strides: Ints | None,
    padding: str = "SAME",
    data_format: str | None = "NDHWC",
    dilations: Ints | None = None,
    name: str | None = None,
    *,
    exact: bool = False,
    allow_tf32: bool = False,
) -> Array:
    """`conv2d_transpose` for volumes.

    `filters` are [depth, height, width, out_channels, in_channels].
    """
    return core.tf_conv_transpose(
        3, input, filters, output_shape, strides, padding, data_format, dilations, exact, allow_tf32
    )


def max_pool(
    input: Array,
    ksize: Ints,
    strides: Ints | None,
    padding: _Padding,
    data_format: str | None = None,
    name: str | None = None,
) -> Array:
    """Takes each window's maximum; NaN wins, and padding never does.

    As in TensorFlow, three axes are a batch of signals, four of images and five of volumes. With
    `ksize` and `strides` both [1, 1, 1, k], it pools runs of k channels, and with both
    [k, 1, 1, 1], runs of k images.
    """
    return core.tf_max_pool(input, ksize, strides, padding, data_format)


class MaxPoolWithArgmax(NamedTuple):
    """The maxima, and where each lies in the input."""

    output: Array
    argmax: Array


def max_pool_with_argmax(
    input: Array,
    ksize: Ints,
    strides: Ints | None,
    padding: str,
    data_format: str | None = "NHWC",
    output_dtype: object = "int64",
    include_batch_in_index: bool = False,
    name: str | None = None,
) -> MaxPoolWithArgmax:
    """Max pooling with each maximum's index, (row * width + column) * channels + channel.

    `include_batch_in_index` counts on through the images. `output_dtype` is int64 or int32, as
    TensorFlow's or NumPy's type or by name.
    """
    dtype = getattr(output_dtype, "name", None) or getattr(output_dtype, "__name__", output_dtype)
    return MaxPoolWithArgmax(
        *core.tf_max_pool_with_argmax(
            input, ksize, strides, padding, data_format, dtype, include_batch_in_index
        )
    )


def avg_pool(
    input: Array,
    ksize: Ints,
    strides: Ints | None,
    padding: str,
    data_format: str | None = None,
    name: str | None = None,
) -> Array:
    """Takes each window's average, without counting padding. Axes are as in `max_pool`."""
    return core.tf_avg_pool(input, ksize, strides, padding, data_format)


def dropout(
    x: Array,
    rate: float,
    noise_shape: Sequence[SupportsIndex | None] | None = None,
    seed: int | None = None,
    name: str | None = None,
) -> Array:
    """Zeroes each element with probability `rate`, and multiplies the rest by 1 / (1 - rate).

    One draw is shared along each axis on which `noise_shape` is 1; None there is the size of `x`.
    The same `seed` drops the same elements.
    """
    if isinstance(noise_shape, list | tuple) and any(size is None for size in noise_shape):
        import numpy as np

        shape = np.shape(x)
        if len(shape) == len(noise_shape):
            noise_shape = [shape[i] if size is None else size for i, size in enumerate(noise_shape)]
    return core.tf_dropout(x, rate, noise_shape, seed)
