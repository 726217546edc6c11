"""Cases for tf.nn, and where Transom departs from it on purpose."""

import itertools
import os
from functools import partial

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
    output_gradient,
    widen,
)

import transom
from transom._loader import core

VERSION = f"TensorFlow {tf.__version__}"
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
    "conv{}d": CONVOLUTION_TYPES,
    "depthwise_conv2d": CONVOLUTION_TYPES,
    "conv{}d_transpose": TRANSPOSED_TYPES,
    "max_pool": FLOATS + INTEGERS,
    "max_pool_with_argmax": FLOATS + INTEGERS,
    "avg_pool": AVERAGE_TYPES,
}
ONLY_FOR_IMAGES = ("depthwise_conv2d", "max_pool_with_argmax")
PER_AXIS = ("strides", "ksize", "dilations", "output_shape", "padding")


def window_operators(axes):
    """Each with its types."""
    kept = [op for op in TYPES if axes == 2 or op not in ONLY_FOR_IMAGES]
    return {op.format(axes): TYPES[op] for op in kept}


def operators(axes):
    names = [name for name in transom.tf.__all__ if hasattr(tf.nn, name)]
    others = {op for count in (1, 2, 3) for op in window_operators(count)}
    return [*window_operators(axes), *(name for name in names if name not in others and axes == 2)]


def to_channels_first(axes):
    return (0, axes + 1, *range(1, axes + 1))


def to_channels_last(axes):
    return (0, *range(2, axes + 2), 1)


def reordered(options, order):
    """The options with each list that has an item for each axis in another order."""
    return {
        name: [value[axis] for axis in order]
        if name in PER_AXIS and isinstance(value, list) and len(value) == len(order)
        else value
        for name, value in options.items()
    }


def image_case(dice, op, shapes, options, large=False, differentiable=False):
    """Takes a call with its channels last, and puts them first in one of five."""
    dtype = "float32" if large else dice.dtype(window_operators(dice.axes)[op])
    arrays = [dice.real(shape) if large else dice.whole(shape, dtype) for shape in shapes]
    if dice.axes == 3 and dtype == "uint32":
        arrays[0] %= 16  # For float32, in which alone TensorFlow pools volumes.
    if dice.random() < 0.2:
        order = to_channels_first(dice.axes)
        arrays[0] = np.ascontiguousarray(arrays[0].transpose(order))
        options = {**reordered(options, order), "data_format": "NC" + "DHW"[-dice.axes :]}
    backward = differentiable and op not in ONLY_FOR_IMAGES and dice.backward(dtype)
    return Case(
        op, dice.axes, arrays, options, rounded=large and "max" not in op, backward=backward
    )


def window_options(plane, padding):
    if padding == "pairs":
        padding = [[0, 0], *([axis.before, axis.after] for axis in plane), [0, 0]]
    return {"strides": [1, *(axis.stride for axis in plane), 1], "padding": padding}


def convolution(dice, op, plane, padding, large=False):
    small = (dice.choice([1, 1, 1, 2]), dice.randint(1, 3), dice.randint(1, 3))
    groups, inputs, outputs = dice.large_channels() if large else small
    image = [dice.batch(), *(axis.size for axis in plane), groups * inputs]
    filters = [*(axis.kernel for axis in plane), inputs, groups * outputs]
    dilations = [axis.dilation for axis in plane]
    options = window_options(plane, padding)
    options["dilations"] = [1, *dilations, 1] if op == "conv3d" else dilations
    if op == "depthwise_conv2d":
        filters[2:] = [image[3], dice.randint(1, 3)]
    if "transpose" in op:
        options["output_shape"] = image
        sizes = [max(axis.output(padding == "SAME"), 1) for axis in plane]
        sizes[dice.randrange(dice.axes)] += not large and dice.mishap()
        image = [image[0], *sizes, filters[-1]]
    # TensorFlow has no gradient for dilations and groups.
    differentiable = groups == max(dilations) == 1
    return image_case(dice, op, [image, filters], options, large, differentiable)


def pooling(dice, op, plane, padding, large=False):
    image = [dice.batch(), *(axis.size for axis in plane), dice.randint(1, 70 if large else 3)]
    options = {"ksize": [1, *(axis.kernel for axis in plane), 1], **window_options(plane, padding)}
    if op == "max_pool_with_argmax":
        options["include_batch_in_index"] = dice.random() < 0.5
    # TensorFlow's gradient has other divisors than its average for a window larger than the input.
    # In signals and images, that begins with an input of 4.
    least = 1 if dice.axes == 3 else 4
    too_large = op == "avg_pool" and any(axis.kernel > axis.size >= least for axis in plane)
    case = image_case(dice, op, [image], options, large, differentiable=not too_large)
    if (op, dice.axes, case.backward) == ("max_pool", 3, True):
        # TensorFlow gives each of equal maxima the whole gradient, so none may be equal.
        x = case.arrays[0]
        x[...] = dice.numpy.permutation(x.size).reshape(x.shape)
    return case


def takes_pairs(op, axes):
    return ("conv" in op and axes == 2) or (op == "max_pool" and axes < 3)


def small_cases(dice):
    def works(op, axis):
        return axis.output() >= 1 and ("conv" in op or max(axis.before, axis.after) < axis.kernel)

    for op, (padding, pads) in itertools.product(window_operators(dice.axes), PADDINGS):
        make = convolution if "conv" in op else pooling
        if padding == "pairs" and not takes_pairs(op, dice.axes):
            for plane in itertools.islice(dice.planes(pads[:1], dilations=[1]), 20):
                yield make(dice, op, plane, padding)
            continue
        # There are fewer ways to place an axis in a signal or a volume, so each is drawn again.
        for _ in range(1 if dice.axes == 2 else 4):
            for plane in dice.planes(pads, [1], works=partial(works, op)):
                # These are the geometries that TensorFlow runs as they are.
                if op == "depthwise_conv2d":
                    plane = [axis._replace(stride=plane[0].stride) for axis in plane]
                yield make(dice, op, plane, padding)
        if "conv" in op:
            for plane in dice.planes(pads):
                yield convolution(dice, op, plane, padding)


def run_cases(dice):
    """Pooling across channels and the batch, which volumes refuse."""
    for _ in dice.times(100 if dice.axes == 3 else 1000):
        spatial = [dice.randint(1, 4) for _ in range(dice.axes)]
        image = [dice.choice([1, 2, 4, 6]), *spatial, dice.randint(1, 12)]
        ksize = [1] * len(image)
        ksize[dice.choice([0, -1, -1])] = dice.randint(2, 4)
        strides = list(ksize)
        if dice.random() < 0.2:
            dice.choice([ksize, strides])[dice.randrange(len(image))] += 1
        options = {"ksize": ksize, "strides": strides, "padding": dice.choice(["SAME", "VALID"])}
        yield image_case(dice, "max_pool", [image], options)


def large_cases(dice):
    for _, op in itertools.product(dice.large_times(200), window_operators(dice.axes)):
        pairs = "conv" in op and dice.axes == 2
        padding = dice.choice(["SAME", "VALID", "pairs" if pairs else "SAME"])
        plane = dice.large_plane(2 if "conv" in op else 1)
        if padding != "pairs":
            plane = [axis._replace(before=0, after=0) for axis in plane]
        yield (convolution if "conv" in op else pooling)(dice, op, plane, padding, large=True)


def dropout_cases(dice):
    for _ in dice.times(500):
        rate = dice.choice([dice.random(), dice.random(), 0, 1, -0.1])
        noise_shape = dice.choice([None, None, [4, 1], [None, 1], [64], [3, 64]])
        x = dice.real((4, 64), dice.choice([*FLOATS, "int32"]))
        yield Case("dropout", 2, [x], {"rate": rate, "noise_shape": noise_shape})


def cases(dice):
    for group in (small_cases, run_cases, large_cases):
        yield from group(dice)
    if dice.axes == 2:
        yield from dropout_cases(dice)


def to_arrays(result):
    return [np.asarray(part) for part in (result if isinstance(result, tuple) else [result])]


def keywords(op, options):
    """`conv1d` alone says `stride`."""
    return {"stride" if (op, k) == ("conv1d", "strides") else k: v for k, v in options.items()}


def unread_ends(op, arrays, options):
    """How many elements at the end of each axis no SAME window of a volume reaches."""
    shape = options.get("output_shape", arrays[0].shape)
    if len(shape) != 5 or options["padding"] != "SAME":
        return [0]
    window = [1, *arrays[1].shape[:3], 1] if "conv" in op else options["ksize"]
    axes = zip(shape, window, options["strides"], strict=True)
    return [max((size - 1) % stride + 1 - kernel, 0) for size, kernel, stride in axes]


def without_unread_ends(op, tensors, options):
    """The same call on a volume that ends with its last window."""
    ends = unread_ends(op, tensors, options)
    function, (x, *others) = getattr(tf.nn, op), tensors
    if "output_shape" not in options:
        return function(tf.slice(x, [0] * 5, np.subtract(x.shape, ends)), *others, **options)
    shape = np.subtract(options["output_shape"], ends).tolist()
    result = function(*tensors, **dict(options, output_shape=shape))
    return tf.pad(result, [[0, end] for end in ends])


def call(op, arrays, options, backward=False, crop=True):
    if arrays[0].ndim == 5 and "data_format" not in options:
        options = dict(options, data_format="NDHWC")  # The gradient of max_pool needs it spelt out.
    tensors = list(map(tf.constant, arrays))
    with tf.GradientTape() as tape:
        tape.watch(tensors if backward else [])
        try:
            if crop and any(unread_ends(op, arrays, options)):
                result = without_unread_ends(op, tensors, options)
            else:
                result = getattr(tf.nn, op)(*tensors, **keywords(op, options))
        except TypeError as error:
            # Any other TypeError is a mistake in the case, such as a misspelt argument.
            if "Expected string for argument 'padding'" in str(error):
                raise ValueError(op) from error
            raise
    # Some of TensorFlow's gradients end the process when a result is empty.
    if not backward or 0 in result.shape:
        return to_arrays(result)
    gradient = tf.constant(output_gradient(result.shape, arrays[0].dtype))
    return to_arrays((result, *tape.gradient(result, tensors, gradient)))


def ours(case):
    options = case.options
    results = to_arrays(getattr(transom.tf, case.op)(*case.arrays, **keywords(case.op, options)))
    if not case.backward or results[0].size == 0:
        return results
    # Its numbers follow the order that TensorFlow is asked in, with the channels last.
    first = "data_format" in options
    shape = (results[0].transpose(to_channels_last(case.axes)) if first else results[0]).shape
    gradient = output_gradient(shape, case.dtype)
    arrays = gradient.transpose(to_channels_first(case.axes)) if first else gradient, *case.arrays
    window = options["strides"], options["padding"], options.get("data_format")
    if "conv" in case.op:
        arguments = options.get("output_shape"), *window, options["dilations"]
        return [*results, *core.tf_conv_gradients(case.axes, *arrays, *arguments)]
    maxima = case.op == "max_pool"
    return [*results, core.tf_pool_gradient(maxima, *arrays, options["ksize"], *window)]


def theirs(case):
    return call(case.op, case.arrays, case.options, case.backward, crop=False)


def in_nhwc(case):
    options = dict(case.options)
    if options.pop("data_format", None) is None:
        return case.arrays[0], options
    order = to_channels_last(case.axes)
    return case.arrays[0].transpose(order), reordered(options, order)


def spatial_dilations(case, options):
    dilations = options.get("dilations", [1])
    return dilations[1:-1] if case.op == "conv3d" else dilations


def convolve_plainly(case, x, options):
    """One call for each group, with the dilation spelled out as zeros in the filter."""
    op, filters = case.op, widen(case.arrays[1])
    dilations = spatial_dilations(case, options)
    del options["dilations"]
    *kernel, inputs, outputs = filters.shape
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    spread = np.zeros((*extents, inputs, outputs))
    spread[tuple(slice(None, None, dilation) for dilation in dilations)] = filters
    if op == "depthwise_conv2d":
        op, spread = "conv2d", spread.reshape(*extents, 1, -1)
    groups = options.get("output_shape", x.shape)[-1] // spread.shape[-2]
    if groups == 1:
        return call(op, [x, spread], options, case.backward)
    if "transpose" in op:
        options["output_shape"] = [*options["output_shape"][:-1], inputs]
    parts = zip(np.split(x, groups, axis=-1), np.split(spread, groups, axis=-1), strict=True)
    return [np.concatenate([call(op, part, options)[0] for part in parts], axis=-1)]


def pool_plainly(case, x, options):
    """Pooling across the batch follows the rule for channels. No argument may be ignored."""
    ksize, strides = options["ksize"], options["strides"]
    if max(ksize[0], ksize[-1], strides[0], strides[-1]) > 1 and ksize != strides:
        raise ValueError("TensorFlow would ignore a stride")
    if case.axes == 1 and ksize[0] > 1:
        raise ValueError("TensorFlow would ignore the window")
    if case.axes == 3:  # TensorFlow pools no volume in float64.
        x = x.astype(np.float32)
    if ksize[0] == 1:
        return call(case.op, [x], options, case.backward)
    swapped = reordered(options, (-1, *range(1, case.axes + 1), 0))
    return [call(case.op, [x.swapaxes(0, -1)], swapped)[0].swapaxes(0, -1)]


def plainly(case):
    """TensorFlow's answer from the calls that it handles best: NHWC float64, with some images."""
    if case.op == "dropout" or case.dtype not in window_operators(case.axes)[case.op]:
        raise ValueError(case.dtype)
    x, options = in_nhwc(case)
    x = widen(x)
    empty = len(x) == 0
    if empty:
        x = np.zeros((1, *x.shape[1:]))
        if "output_shape" in options:
            options["output_shape"] = [1, *options["output_shape"][1:]]
    results = (convolve_plainly if "conv" in case.op else pool_plainly)(case, x, options)
    if results[0].size == 0:
        raise ValueError("an empty image")
    if not case.rounded:
        results = [part if part.dtype == np.int64 else narrow(part, case.dtype) for part in results]
    if empty:
        results = [part[:0] for part in results[: 1 if case.backward else None]]
    if "data_format" in case.options:
        # A third result is the gradient of the filters.
        results[:2] = [part.transpose(to_channels_first(case.axes)) for part in results[:2]]
    return results


def departure(case, answer):
    """The row of docs/compatibility.md that lets Transom differ from `answer`, if there is one."""
    if case.op == "dropout":
        return None
    if "data_format" in case.options and answer is None:
        return "channels may come first everywhere"
    x, options = in_nhwc(case)
    strides, ksize = options["strides"], options.get("ksize", [1])
    dilated = max(options.get("dilations", [1])) > 1
    if case.op == "depthwise_conv2d" and dilated and max(strides) > 1:
        return "depthwise_conv2d takes a stride together with a dilation"
    if answer is not None:
        if 0 in answer[0].shape[1:]:
            return "an output without rows or columns is refused"
        if (ksize != strides and max(ksize[-1], strides[-1]) > 1) or max(ksize[0], strides[0]) > 1:
            return "an argument that would be ignored is refused"
        if any(unread_ends(case.op, [x, *case.arrays[1:]], options)):
            return "SAME windows of a volume start at its first element"
        if case.dtype in HALVES and "max" not in case.op:
            return "16-bit floats are summed in float32"
        return None
    if ksize[0] > 1:
        return "max_pool pools across the batch"
    if case.op == "depthwise_conv2d" and strides[1] != strides[2]:
        return "depthwise_conv2d takes unequal strides"
    if case.family == "conv_transpose" or case.op == "conv3d":
        channels = options.get("output_shape", x.shape)[-1]
        if dilated or channels != case.arrays[1].shape[-2]:
            return "conv3d and the transposed convolutions take dilations and groups"
    if len(x) == 0:
        return "an empty batch is accepted"
    if case.dtype in INTEGERS or (case.axes == 3 and case.dtype != "float32"):
        return "every type that either framework takes"
    return None
