"""Cases for torch.nn.functional, and where Transom departs from it on purpose."""

import itertools
import math
import warnings
from functools import partial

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
    output_gradient,
    widen,
)

import transom

VERSION = f"PyTorch {torch.__version__}"
# How PyTorch, and `plainly`, refuse a call.
REFUSALS = (RuntimeError, ValueError)
PADS = [(pad, pad) for pad in range(4)]
TYPES = {
    "conv": CONVOLUTION_TYPES,
    "conv_transpose": TRANSPOSED_TYPES,
    "max_pool": FLOATS + INTEGERS,
    "avg_pool": AVERAGE_TYPES,
}

torch.backends.mkldnn.enabled = False  # docs/compatibility.md says why.
# PyTorch's threads race for an index that occurs twice in max_unpool2d. Transom keeps its threads.
transom.set_num_threads(torch.get_num_threads())
torch.set_num_threads(1)
warnings.filterwarnings("ignore", message="Using padding='same'")


def operators(axes):
    names = [name for name in transom.torch.__all__ if hasattr(F, name)]
    return [name for name in names if name.endswith(f"{axes}d") or (axes, name) == (2, "dropout")]


def per_axis(plane, name):
    return tuple(getattr(axis, name) for axis in plane)


def image_case(dice, op, channels, plane, options, weights=(), large=False):
    """`op` is a family's name, and `weights` holds the shapes of the weight and the bias."""
    batch = [] if dice.random() < 0.1 else [dice.batch()]
    shapes = [(*batch, channels, *per_axis(plane, "size")), *weights]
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
    channels_last, backward = dice.random() < 0.5, dice.backward(x.dtype.name)
    return Case(f"{op}{dice.axes}d", dice.axes, arrays, options, channels_last, rounded, backward)


def convolution(dice, op, plane, large=False, **options):
    small = (dice.choice([1, 1, 2, 3]), dice.randint(1, 3), dice.randint(1, 3))
    groups, inputs, outputs = dice.large_channels() if large else small
    first = (groups * outputs, inputs) if op == "conv" else (groups * inputs, outputs)
    weights = [(*first, *per_axis(plane, "kernel")), (groups * outputs,)][: dice.randint(1, 2)]
    options = {
        "stride": per_axis(plane, "stride"),
        "padding": per_axis(plane, "before"),
        "dilation": per_axis(plane, "dilation"),
        "groups": groups,
        **options,
    }
    return image_case(dice, op, groups * inputs, plane, options, weights, large)


def pooling(dice, op, plane, large=False, **options):
    options.update(
        kernel_size=per_axis(plane, "kernel"),
        stride=per_axis(plane, "stride"),
        padding=per_axis(plane, "before"),
    )
    if op == "max_pool":
        options["dilation"] = per_axis(plane, "dilation")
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
            yield convolution(dice, "conv", plane, **extra)
        for name in ("valid", "same"):
            for plane in dice.planes(PADS[:1], works=lambda a: a.stride == 1 and a.output() >= 1):
                yield convolution(dice, "conv", plane, padding=name, **extra)
    for extra in range(5):
        for plane in dice.planes(PADS, works=lambda axis: covered(axis) >= 1):
            fitting = [min(extra, max(axis.stride, axis.dilation) - 1) for axis in plane]
            padding = extra if dice.mishap() else tuple(fitting)
            yield convolution(dice, "conv_transpose", plane, output_padding=padding)
    for plane in dice.planes(PADS[:2], works=lambda axis: covered(axis) >= 1):
        size = [covered(axis) + dice.randint(-1, axis.stride) for axis in plane]
        yield convolution(dice, "conv_transpose", plane, output_size=size)


def pooling_cases(dice):
    def works(axis):
        return axis.output() >= 1 and axis.before <= axis.kernel // 2

    for ceil_mode, indices in itertools.product((False, True), repeat=2):
        for plane in dice.planes(PADS, works=works):
            yield pooling(dice, "max_pool", plane, ceil_mode=ceil_mode, return_indices=indices)
    for ceil_mode, rule in itertools.product((False, True), range(3 if dice.axes > 1 else 2)):
        for plane in dice.planes(PADS, dilations=[1], works=works):
            divisor = {"count_include_pad": rule == 1}
            if rule == 2:
                divisor = {"divisor_override": dice.choice([-2, 0, 1, 3, 7, 9])}
            yield pooling(dice, "avg_pool", plane, ceil_mode=ceil_mode, **divisor)
    for plane in dice.planes(PADS[:2], dilations=[1]):
        size = tuple(dice.choice([None if dice.axes > 1 else 1, *range(-1, 13)]) for _ in plane)
        yield image_case(dice, "adaptive_avg_pool", 2, plane, {"output_size": size})
        options = {"output_size": size, "return_indices": dice.random() < 0.5}
        yield image_case(dice, "adaptive_max_pool", 2, plane, options)


def unpooling_cases(dice):
    for sized in (False, True):
        for plane in dice.planes(PADS[:3], dilations=[1], works=lambda axis: covered(axis) >= 1):
            case = pooling(dice, "max_unpool", plane)
            size = [covered(axis) for axis in plane]
            if sized:
                size = [covered(a) + dice.choice([0, 0, 1, -1, a.stride]) for a in plane]
                case.options["output_size"] = size
            end = max(math.prod(size), 1) + dice.mishap()
            case.arrays.append(dice.numpy.integers(0, end, case.arrays[0].shape))
            yield case


def large_cases(dice):
    for _ in dice.large_times(300):
        yield convolution(dice, "conv", dice.large_plane(), large=True)
        plane = dice.large_plane()
        padding = tuple(dice.randrange(axis.stride) for axis in plane)
        yield convolution(dice, "conv_transpose", plane, large=True, output_padding=padding)
        flags = {"ceil_mode": dice.random() < 0.5, "large": True}
        indices = dice.random() < 0.5
        yield pooling(dice, "max_pool", dice.large_plane(), return_indices=indices, **flags)
        counted = dice.random() < 0.5
        yield pooling(dice, "avg_pool", dice.large_plane(1), count_include_pad=counted, **flags)
        for op in ("adaptive_avg_pool", "adaptive_max_pool"):
            options = {"output_size": tuple(dice.randint(1, 20) for _ in range(dice.axes))}
            yield image_case(dice, op, dice.randint(1, 70), dice.large_plane(), options, large=True)


def dropout_cases(dice):
    for _ in dice.times(500):
        p = dice.choice([dice.random(), dice.random(), 0, 1, -0.1, 1.1])
        x = dice.real((4, 64), dice.choice(FLOATS))
        yield Case("dropout", 2, [x], {"p": p, "training": dice.random() < 0.9})


def cases(dice):
    for group in (convolution_cases, pooling_cases, unpooling_cases, large_cases):
        yield from group(dice)
    if dice.axes == 2:
        yield from dropout_cases(dice)


def to_tensor(array):
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_arrays(results):
    return [
        tensor.view(torch.int16).numpy().view("bfloat16")
        if tensor.dtype == torch.bfloat16
        else tensor.numpy()
        for tensor in map(torch.Tensor.detach, results)
    ]


def tensors_of(case):
    x, *others = map(to_tensor, case.arrays)
    if case.channels_last:
        x = x.movedim(-case.axes - 1, -1).contiguous().movedim(-1, -case.axes - 1)
    return [x, *others]


def call(case, tensors):
    """Two of Transom's arguments belong to PyTorch's layers, not to its functions."""
    options = dict(case.options)
    transposed = case.family == "conv_transpose"
    if "padding_mode" not in options and not (transposed and "output_size" in options):
        return getattr(F, case.op)(*tensors, **options)
    x, weight, *bias = tensors
    extra = [options.pop("output_size")] if transposed else []
    outputs = weight.shape[1] * options["groups"] if transposed else weight.shape[0]
    kind = getattr(torch.nn, f"{'ConvTranspose' if transposed else 'Conv'}{case.axes}d")
    layer = kind(x.shape[-case.axes - 1], outputs, weight.shape[2:], bias=False, **options)
    del layer.weight, layer.bias
    layer.weight, layer.bias = weight, bias[0] if bias else None
    return layer(x, *extra)


def results_of(case, function, tensors):
    leaves = [t.requires_grad_() for t in tensors if case.backward and t.is_floating_point()]
    result = function(tensors)
    results = list(result) if isinstance(result, tuple) else [result]
    # PyTorch would write the gradient of padding alone outside its channel, or outside the tensor.
    if leaves and not (case.family == "max_pool" and padding_alone(case).any()):
        gradient = to_tensor(output_gradient(results[0].shape, case.dtype)).to(results[0].dtype)
        results += torch.autograd.grad(results[0], leaves, gradient)
    return to_arrays(results)


def ours(case):
    function = getattr(transom.torch, case.op)
    return results_of(case, lambda tensors: function(*tensors, **case.options), tensors_of(case))


def theirs(case):
    return results_of(case, partial(call, case), tensors_of(case))


def plainly(case):
    """PyTorch's answer for contiguous float64 tensors, under Transom's rules."""
    if case.dtype not in TYPES.get(case.family, FLOATS):
        raise ValueError(case.dtype)
    arrays = [widen(case.arrays[0]), *case.arrays[1:]]
    if "conv" in case.op:
        arrays = list(map(widen, arrays))
        if len(arrays[0]) == 0:  # PyTorch skips some checks for an empty batch.
            one_image = np.zeros((1, *arrays[0].shape[1:]))
            call(case, list(map(to_tensor, [one_image, *arrays[1:]])))
    results = results_of(case, partial(call, case), list(map(to_tensor, arrays)))
    if 0 in results[0].shape[-case.axes :]:
        raise ValueError("an empty image")
    if case.family == "max_pool" and case.options["return_indices"]:
        results[1] = np.where(padding_alone(case), -1, results[1])
    kept = (np.int64, np.float64) if case.rounded else (np.int64,)
    return [part if part.dtype in kept else narrow(part, case.dtype) for part in results]


def padding_alone(case):
    """Which outputs of a max pooling read no input."""
    ones = torch.ones(case.arrays[0].shape)
    options = dict(case.options, return_indices=True)
    return getattr(F, case.op)(ones, **options)[0].isinf().numpy()


def departure(case, answer):
    """The row of docs/compatibility.md that lets Transom differ from `answer`, if there is one."""
    if case.family == "dropout":
        return None
    if answer is not None:
        if 0 in answer[0].shape[-case.axes :]:
            return "an output without rows or columns is refused"
        if len(case.arrays[0]) == 0:
            return "arguments are checked even for an empty batch"
        if (
            case.family == "max_pool"
            and case.options["return_indices"]
            and padding_alone(case).any()
        ):
            return "a window of padding alone has the index -1"
        if case.op == "max_pool3d" and case.channels_last:
            least = -np.inf if case.dtype in FLOATS else np.iinfo(case.dtype).min
            if (answer[0] == least).any():
                return "a window of least values has the index of its first element"
        if case.dtype in HALVES and "max" not in case.op:
            return "16-bit floats are summed in float32"
    elif case.dtype in INTEGERS or (case.dtype in HALVES and case.op == "avg_pool3d"):
        return "every type that either framework takes"
    return None
