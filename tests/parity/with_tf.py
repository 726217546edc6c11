"""Cases for tf.nn, and where Transom departs from it on purpose."""

import itertools
import os

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # docs/compatibility.md says why.
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import numpy as np
import tensorflow as tf
from cases import (
    AVERAGE_TYPES,
    CONVOLUTION_TYPES,
    FLOATS,
    HALVES,
    INTEGERS,
    TRANSPOSED_TYPES,
    Case,
    narrow,
    widen,
)

import transom

VERSION = f"TensorFlow {tf.__version__}"
OPERATORS = [name for name in transom.tf.__all__ if hasattr(tf.nn, name)]
# How TensorFlow, and `plainly`, refuse a call.
REFUSALS = (
    tf.errors.InvalidArgumentError,
    tf.errors.NotFoundError,
    tf.errors.UnimplementedError,
    ValueError,
)
NO_PADS = [(0, 0)]
PADDINGS = [
    ("SAME", NO_PADS),
    ("VALID", NO_PADS),
    ("pairs", [(0, 1), (1, 0), (1, 1), (2, 1), (0, 3), (3, 3)]),
]
TYPES = {
    "conv2d": CONVOLUTION_TYPES,
    "depthwise_conv2d": CONVOLUTION_TYPES,
    "conv2d_transpose": TRANSPOSED_TYPES,
    "max_pool": FLOATS + INTEGERS,
    "max_pool_with_argmax": FLOATS + INTEGERS,
    "avg_pool": AVERAGE_TYPES,
}
PER_AXIS = ("strides", "ksize", "dilations", "output_shape", "padding")


def reordered(options, order):
    """The options with each list that has an item for each axis in another order."""
    return {
        name: [value[axis] for axis in order]
        if name in PER_AXIS and isinstance(value, list) and len(value) == 4
        else value
        for name, value in options.items()
    }


def image_case(dice, op, shapes, options, large=False):
    """Takes a call in NHWC, and turns one in five into NCHW."""
    dtype = dice.dtype(TYPES[op])
    arrays = [dice.real(shape) if large else dice.whole(shape, dtype) for shape in shapes]
    if dice.random() < 0.2:
        arrays[0] = np.ascontiguousarray(arrays[0].transpose(0, 3, 1, 2))
        options = {**reordered(options, (0, 3, 1, 2)), "data_format": "NCHW"}
    return Case(op, arrays, options, rounded=large and "max" not in op)


def window_options(plane, padding):
    if padding == "pairs":
        padding = [[0, 0], *([axis.before, axis.after] for axis in plane), [0, 0]]
    return {"strides": [1, *(axis.stride for axis in plane), 1], "padding": padding}


def convolution(dice, op, plane, padding, large=False):
    small = (dice.choice([1, 1, 1, 2]), dice.randint(1, 3), dice.randint(1, 3))
    groups, inputs, outputs = dice.large_channels() if large else small
    image = [dice.batch(), *(axis.size for axis in plane), groups * inputs]
    filters = [*(axis.kernel for axis in plane), inputs, groups * outputs]
    options = {**window_options(plane, padding), "dilations": [axis.dilation for axis in plane]}
    if op == "depthwise_conv2d":
        filters[2:] = [image[3], dice.randint(1, 3)]
    if op == "conv2d_transpose":
        options["output_shape"] = image
        sizes = [max(axis.output(padding == "SAME"), 1) for axis in plane]
        sizes[dice.randrange(2)] += not large and dice.mishap()
        image = [image[0], *sizes, filters[3]]
    return image_case(dice, op, [image, filters], options, large)


def pooling(dice, op, plane, padding, large=False):
    image = [dice.batch(), *(axis.size for axis in plane), dice.randint(1, 70 if large else 3)]
    options = {"ksize": [1, *(axis.kernel for axis in plane), 1], **window_options(plane, padding)}
    if op == "max_pool_with_argmax":
        options["include_batch_in_index"] = dice.random() < 0.5
    return image_case(dice, op, [image], options, large)


def small_cases(dice):
    def pools(axis):
        return axis.output() >= 1 and max(axis.before, axis.after) < axis.kernel

    for op, (padding, pads) in itertools.product(TYPES, PADDINGS):
        if "conv" not in op:
            # Only max_pool takes pairs, so for the others one pair is enough.
            tried = pads if op == "max_pool" else pads[:1]
            for plane in dice.planes(tried, dilations=[1], works=pools):
                yield pooling(dice, op, plane, padding)
            continue
        for plane in dice.planes(pads):
            yield convolution(dice, op, plane, padding)
        if op == "conv2d":
            continue
        # The geometries that TensorFlow runs as they are: undilated, and with equal strides.
        for height, width in dice.planes(pads, dilations=[1]):
            if op == "depthwise_conv2d":
                width = width._replace(stride=height.stride)
            yield convolution(dice, op, (height, width), padding)


def run_cases(dice):
    """Pooling across channels and the batch."""
    for _ in dice.times(1000):
        image = [
            dice.choice([1, 2, 4, 6]),
            dice.randint(1, 4),
            dice.randint(1, 4),
            dice.randint(1, 12),
        ]
        ksize = [1, 1, 1, 1]
        ksize[dice.choice([0, 3, 3])] = dice.randint(2, 4)
        strides = list(ksize)
        if dice.random() < 0.2:
            dice.choice([ksize, strides])[dice.randrange(4)] += 1
        options = {"ksize": ksize, "strides": strides, "padding": dice.choice(["SAME", "VALID"])}
        yield image_case(dice, "max_pool", [image], options)


def large_cases(dice):
    for _, op in itertools.product(dice.times(200), TYPES):
        padding = dice.choice(["SAME", "VALID", "pairs" if "conv" in op else "SAME"])
        plane = dice.large_plane(2 if "conv" in op else 1)
        if padding != "pairs":
            plane = [axis._replace(before=0, after=0) for axis in plane]
        yield (convolution if "conv" in op else pooling)(dice, op, plane, padding, large=True)


def dropout_cases(dice):
    for _ in dice.times(500):
        rate = dice.choice([dice.random(), dice.random(), 0, 1, -0.1])
        noise_shape = dice.choice([None, None, [4, 1], [None, 1], [64], [3, 64]])
        x = dice.real((4, 64), dice.choice([*FLOATS, "int32"]))
        yield Case("dropout", [x], {"rate": rate, "noise_shape": noise_shape})


def cases(dice):
    for group in (small_cases, run_cases, large_cases, dropout_cases):
        yield from group(dice)


def to_arrays(result):
    return [np.asarray(part) for part in (result if isinstance(result, tuple) else [result])]


def call(op, arrays, options):
    try:
        return to_arrays(getattr(tf.nn, op)(*map(tf.constant, arrays), **options))
    except TypeError as error:
        # Any other TypeError is a mistake in the case, such as a misspelt argument.
        if "Expected string for argument 'padding'" in str(error):
            raise ValueError(op) from error
        raise


def ours(case):
    return to_arrays(getattr(transom.tf, case.op)(*case.arrays, **case.options))


def theirs(case):
    return call(case.op, case.arrays, case.options)


def in_nhwc(case):
    options = dict(case.options)
    if options.pop("data_format", "NHWC") == "NHWC":
        return case.arrays[0], options
    return case.arrays[0].transpose(0, 2, 3, 1), reordered(options, (0, 2, 3, 1))


def convolve_plainly(op, x, filters, options):
    """One call for each group, with the dilation spelled out as zeros in the filter."""
    rows, columns = options.pop("dilations")
    height, width, inputs, outputs = filters.shape
    spread = np.zeros(((height - 1) * rows + 1, (width - 1) * columns + 1, inputs, outputs))
    spread[::rows, ::columns] = filters
    if op == "depthwise_conv2d":
        op, spread = "conv2d", spread.reshape(*spread.shape[:2], 1, -1)
    groups = options.get("output_shape", x.shape)[3] // spread.shape[2]
    if op == "conv2d_transpose":
        options["output_shape"] = [*options["output_shape"][:3], inputs]
    parts = zip(np.split(x, groups, axis=3), np.split(spread, groups, axis=3), strict=True)
    return [np.concatenate([call(op, part, options)[0] for part in parts], axis=3)]


def pool_plainly(op, x, options):
    """Pooling across the batch follows the rule for channels. No argument may be ignored."""
    ksize, strides = options["ksize"], options["strides"]
    if max(ksize[0], ksize[3], strides[0], strides[3]) > 1 and ksize != strides:
        raise ValueError("TensorFlow would ignore a stride")
    if ksize[0] == 1:
        return call(op, [x], options)
    return [call(op, [x.swapaxes(0, 3)], reordered(options, (3, 1, 2, 0)))[0].swapaxes(0, 3)]


def plainly(case):
    """TensorFlow's answer from the calls that it handles best: NHWC float64, with some images."""
    if case.op == "dropout" or case.dtype not in TYPES[case.op]:
        raise ValueError(case.dtype)
    x, options = in_nhwc(case)
    x = widen(x)
    empty = len(x) == 0
    if empty:
        x = np.zeros((1, *x.shape[1:]))
        if "output_shape" in options:
            options["output_shape"] = [1, *options["output_shape"][1:]]
    if "conv" in case.op:
        results = convolve_plainly(case.op, x, widen(case.arrays[1]), options)
    else:
        results = pool_plainly(case.op, x, options)
    if results[0].size == 0:
        raise ValueError("an empty image")
    if not case.rounded:
        results[0] = narrow(results[0], case.dtype)
    order = (0, 3, 1, 2) if "data_format" in case.options else (0, 1, 2, 3)
    return [result[: 0 if empty else None].transpose(order) for result in results]


def departure(case, answer):
    """The row of docs/compatibility.md that lets Transom differ from `answer`, if there is one."""
    if case.op == "dropout":
        return None
    if "data_format" in case.options and answer is None:
        return "NCHW works everywhere"
    x, options = in_nhwc(case)
    strides, ksize = options["strides"], options.get("ksize", [1, 1, 1, 1])
    dilated = max(options.get("dilations", [1])) > 1
    if case.op == "depthwise_conv2d" and dilated and max(strides) > 1:
        return "depthwise_conv2d takes a stride together with a dilation"
    if answer is not None:
        if 0 in answer[0].shape[1:]:
            return "an output without rows or columns is refused"
        if ksize != strides and max(ksize[3], strides[3]) > 1:
            return "an argument that would be ignored is refused"
        if case.dtype in HALVES and "max" not in case.op:
            return "16-bit floats are summed in float32"
        return None
    if ksize[0] > 1:
        return "max_pool pools across the batch"
    if case.op == "depthwise_conv2d" and strides[1] != strides[2]:
        return "depthwise_conv2d takes unequal strides"
    if case.op == "conv2d_transpose" and (
        dilated or options["output_shape"][3] != case.arrays[1].shape[2]
    ):
        return "conv2d_transpose takes dilations and groups"
    if len(x) == 0:
        return "an empty batch is accepted"
    if case.dtype in INTEGERS:
        return "every type that either framework takes"
    return None
