"""Cases for torch.nn.functional, and where Transom departs from it on purpose."""

import itertools
import warnings

import numpy as np
import torch
import torch.nn.functional as F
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

VERSION = f"PyTorch {torch.__version__}"
OPERATORS = [name for name in transom.torch.__all__ if hasattr(F, name)]
# How PyTorch, and `plainly`, refuse a call.
REFUSALS = (RuntimeError, ValueError)
PADS = [(pad, pad) for pad in range(4)]
TYPES = {
    "conv2d": CONVOLUTION_TYPES,
    "conv_transpose2d": TRANSPOSED_TYPES,
    "max_pool2d": FLOATS + INTEGERS,
    "avg_pool2d": AVERAGE_TYPES,
}

torch.backends.mkldnn.enabled = False  # docs/compatibility.md says why.
# PyTorch's threads race for an index that occurs twice in max_unpool2d. Transom keeps its threads.
transom.set_num_threads(torch.get_num_threads())
torch.set_num_threads(1)
warnings.filterwarnings("ignore", message="Using padding='same'")


def pair(plane, name):
    return tuple(getattr(axis, name) for axis in plane)


def image_case(dice, op, channels, plane, options, weights=(), large=False):
    """`weights` holds the shapes of the weight and the bias."""
    batch = [] if dice.random() < 0.1 else [dice.batch()]
    shapes = [(*batch, channels, *pair(plane, "size")), *weights]
    if large:
        arrays = [dice.real(shape) for shape in shapes]
    else:
        dtype = dice.dtype(TYPES.get(op, FLOATS))
        arrays = [dice.whole(shape, dtype) for shape in shapes]
    x = arrays[0]
    if "max_pool" in op and x.dtype.name in FLOATS and dice.random() < 0.3:
        for special in (np.nan, np.inf, -np.inf):
            x[dice.numpy.random(x.shape) < 0.1] = special
    rounded = large and "max" not in op
    return Case(op, arrays, options, channels_last=dice.random() < 0.5, rounded=rounded)


def convolution(dice, op, plane, large=False, **options):
    small = (dice.choice([1, 1, 2, 3]), dice.randint(1, 3), dice.randint(1, 3))
    groups, inputs, outputs = dice.large_channels() if large else small
    first = (groups * outputs, inputs) if op == "conv2d" else (groups * inputs, outputs)
    weights = [(*first, *pair(plane, "kernel")), (groups * outputs,)][: dice.randint(1, 2)]
    options = {
        "stride": pair(plane, "stride"),
        "padding": pair(plane, "before"),
        "dilation": pair(plane, "dilation"),
        "groups": groups,
        **options,
    }
    return image_case(dice, op, groups * inputs, plane, options, weights, large)


def pooling(dice, op, plane, large=False, **options):
    options.update(
        kernel_size=pair(plane, "kernel"),
        stride=pair(plane, "stride"),
        padding=pair(plane, "before"),
    )
    if op == "max_pool2d":
        options["dilation"] = pair(plane, "dilation")
    if options["stride"] == options["kernel_size"]:
        del options["stride"]
    channels = dice.randint(1, 70 if large else 3)
    return image_case(dice, op, channels, plane, options, large=large)


def covered(axis):
    return (axis.size - 1) * axis.stride + axis.extent - 2 * axis.before


def convolution_cases(dice):
    def takes_any_mode(axis):
        return axis.output() >= 1 and axis.before < axis.size

    for mode in ("zeros", "reflect", "replicate", "circular"):
        extra = {} if mode == "zeros" else {"padding_mode": mode}
        for plane in dice.planes(PADS, works=takes_any_mode):
            yield convolution(dice, "conv2d", plane, **extra)
        for name in ("valid", "same"):
            for plane in dice.planes(PADS[:1], works=lambda a: a.stride == 1 and a.output() >= 1):
                yield convolution(dice, "conv2d", plane, padding=name, **extra)
    for extra in range(5):
        for plane in dice.planes(PADS, works=lambda axis: covered(axis) >= 1):
            fitting = [min(extra, max(axis.stride, axis.dilation) - 1) for axis in plane]
            padding = extra if dice.mishap() else tuple(fitting)
            yield convolution(dice, "conv_transpose2d", plane, output_padding=padding)
    for plane in dice.planes(PADS[:2], works=lambda axis: covered(axis) >= 1):
        size = [covered(axis) + dice.randint(-1, axis.stride) for axis in plane]
        yield convolution(dice, "conv_transpose2d", plane, output_size=size)


def pooling_cases(dice):
    def works(axis):
        return axis.output() >= 1 and axis.before <= axis.kernel // 2

    for ceil_mode, indices in itertools.product((False, True), repeat=2):
        for plane in dice.planes(PADS, works=works):
            yield pooling(dice, "max_pool2d", plane, ceil_mode=ceil_mode, return_indices=indices)
    for ceil_mode, rule in itertools.product((False, True), range(3)):
        for plane in dice.planes(PADS, dilations=[1], works=works):
            divisor = {"count_include_pad": rule == 1}
            if rule == 2:
                divisor = {"divisor_override": dice.choice([-2, 0, 1, 3, 7, 9])}
            yield pooling(dice, "avg_pool2d", plane, ceil_mode=ceil_mode, **divisor)
    for plane in dice.planes(PADS[:2], dilations=[1]):
        size = tuple(dice.choice([None, *range(-1, 13)]) for _ in plane)
        yield image_case(dice, "adaptive_avg_pool2d", 2, plane, {"output_size": size})
        options = {"output_size": size, "return_indices": dice.random() < 0.5}
        yield image_case(dice, "adaptive_max_pool2d", 2, plane, options)


def unpooling_cases(dice):
    for sized in (False, True):
        for plane in dice.planes(PADS[:3], dilations=[1], works=lambda axis: covered(axis) >= 1):
            case = pooling(dice, "max_unpool2d", plane)
            size = [covered(axis) for axis in plane]
            if sized:
                size = [covered(a) + dice.choice([0, 0, 1, -1, a.stride]) for a in plane]
                case.options["output_size"] = size
            end = max(size[0] * size[1], 1) + dice.mishap()
            case.arrays.append(dice.numpy.integers(0, end, case.arrays[0].shape))
            yield case


def large_cases(dice):
    for _ in dice.times(300):
        yield convolution(dice, "conv2d", dice.large_plane(), large=True)
        plane = dice.large_plane()
        padding = tuple(dice.randrange(axis.stride) for axis in plane)
        yield convolution(dice, "conv_transpose2d", plane, large=True, output_padding=padding)
        flags = {"ceil_mode": dice.random() < 0.5, "large": True}
        indices = dice.random() < 0.5
        yield pooling(dice, "max_pool2d", dice.large_plane(), return_indices=indices, **flags)
        counted = dice.random() < 0.5
        yield pooling(dice, "avg_pool2d", dice.large_plane(1), count_include_pad=counted, **flags)
        for op in ("adaptive_avg_pool2d", "adaptive_max_pool2d"):
            options = {"output_size": (dice.randint(1, 20), dice.randint(1, 20))}
            yield image_case(dice, op, dice.randint(1, 70), dice.large_plane(), options, large=True)


def dropout_cases(dice):
    for _ in dice.times(500):
        p = dice.choice([dice.random(), dice.random(), 0, 1, -0.1, 1.1])
        x = dice.real((4, 64), dice.choice(FLOATS))
        yield Case("dropout", [x], {"p": p, "training": dice.random() < 0.9})


def cases(dice):
    for group in (convolution_cases, pooling_cases, unpooling_cases, large_cases, dropout_cases):
        yield from group(dice)


def to_tensor(array):
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_arrays(result):
    return [
        tensor.view(torch.int16).numpy().view("bfloat16")
        if tensor.dtype == torch.bfloat16
        else tensor.numpy()
        for tensor in (result if isinstance(result, tuple) else [result])
    ]


def tensors_of(case):
    x, *others = map(to_tensor, case.arrays)
    if case.channels_last:
        x = x.movedim(-3, -1).contiguous().movedim(-1, -3)
    return [x, *others]


def call(op, tensors, options):
    """Two of Transom's arguments belong to PyTorch's layers, not to its functions."""
    if "padding_mode" not in options and (op != "conv_transpose2d" or "output_size" not in options):
        return getattr(F, op)(*tensors, **options)
    x, weight, *bias = tensors
    options = dict(options, kernel_size=weight.shape[2:], bias=bool(bias))
    if op == "conv2d":
        layer, extra = torch.nn.Conv2d(x.shape[-3], weight.shape[0], **options), []
    else:
        extra = [options.pop("output_size")]
        layer = torch.nn.ConvTranspose2d(
            x.shape[-3], weight.shape[1] * options["groups"], **options
        )
    for parameter, tensor in zip(
        layer.requires_grad_(False).parameters(), tensors[1:], strict=True
    ):
        parameter.data = tensor
    return layer(x, *extra)


def ours(case):
    return to_arrays(getattr(transom.torch, case.op)(*tensors_of(case), **case.options))


def theirs(case):
    return to_arrays(call(case.op, tensors_of(case), case.options))


def plainly(case):
    """PyTorch's answer for contiguous float64 tensors, under Transom's rules."""
    if case.dtype not in TYPES.get(case.op, FLOATS):
        raise ValueError(case.dtype)
    arrays = [widen(case.arrays[0]), *case.arrays[1:]]
    if "conv" in case.op:
        arrays = list(map(widen, arrays))
        if len(arrays[0]) == 0:  # PyTorch skips some checks for an empty batch.
            one_image = np.zeros((1, *arrays[0].shape[1:]))
            call(case.op, list(map(to_tensor, [one_image, *arrays[1:]])), case.options)
    values, *indices = to_arrays(call(case.op, list(map(to_tensor, arrays)), case.options))
    if 0 in values.shape[-2:]:
        raise ValueError("an empty image")
    if indices and case.op == "max_pool2d":
        indices = [np.where(padding_alone(case), -1, indices[0])]
    return [values if case.rounded else narrow(values, case.dtype), *indices]


def padding_alone(case):
    """Which outputs of a max pooling read no input."""
    ones = torch.ones(case.arrays[0].shape)
    return F.max_pool2d(ones, **dict(case.options, return_indices=False)).isinf().numpy()


def departure(case, answer):
    """The row of docs/compatibility.md that lets Transom differ from `answer`, if there is one."""
    if case.op == "dropout":
        return None
    if answer is not None:
        if 0 in answer[0].shape[-2:]:
            return "an output without rows or columns is refused"
        if len(case.arrays[0]) == 0:
            return "arguments are checked even for an empty batch"
        if case.op == "max_pool2d" and len(answer) == 2 and padding_alone(case).any():
            return "a window of padding alone has the index -1"
        if case.dtype in HALVES and "max" not in case.op:
            return "16-bit floats are summed in float32"
    elif case.dtype in INTEGERS:
        return "every type that either framework takes"
    return None
