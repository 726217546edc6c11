"""The steps of parity.py that need PyTorch or ONNX Runtime."""

import warnings

import numpy as np
import onnx
import onnxruntime
import torch
import torch.nn.functional as F
from recording import SUMS, Case, main, record, replay
from torch import nn


def window(draw, dilated=True):
    kernel = draw.each(1, 2, 3, 3, 4, 5)
    dilation = draw.each(1, 1, 1, 2, 3) if dilated else draw.each(1)
    return kernel, draw.each(1, 2, 2, 3, 4), dilation


def channels(draw):
    groups = draw.choice([1, 1, 2, 3])
    return groups * draw.randint(1, 2), groups * draw.randint(1, 2), groups


def convolution(draw):
    kernel, stride, dilation = window(draw)
    inputs, outputs, groups = channels(draw)
    padding = draw.choice(["same", "valid"]) if draw.one_in(4) else draw.each(0, 1, 2, 3)
    stride = 1 if padding == "same" else stride
    rest = f"stride={stride}, padding={padding!r}, dilation={dilation}, groups={groups}"
    weights = (outputs, inputs // groups, *kernel)
    if draw.one_in(2):
        return Case(f"F.conv{draw.axes}d(x, w, {rest})", draw.images(inputs), False, [weights])
    mode = draw.choice(["zeros", "reflect", "replicate", "circular"])
    call = f"nn.Conv{draw.axes}d({inputs}, {outputs}, {kernel}, {rest}, padding_mode={mode!r})"
    return Case(call, draw.images(inputs), False, [weights, (outputs,)])


def transposed(draw):
    kernel, stride, dilation = window(draw)
    inputs, outputs, groups = channels(draw)
    extra = tuple(draw.randrange(max(pair)) for pair in zip(stride, dilation, strict=True))
    rest = f"{stride}, {draw.each(0, 1, 2, 3)}, {extra}, {groups}, dilation={dilation}"
    parameters = [(inputs, outputs // groups, *kernel), (outputs,)]
    if draw.one_in(2):
        return Case(
            f"F.conv_transpose{draw.axes}d(x, w, b, {rest})", draw.images(inputs), False, parameters
        )
    call = f"nn.ConvTranspose{draw.axes}d({inputs}, {outputs}, {kernel}, {rest})"
    return Case(call, draw.images(inputs), False, parameters)


def pooling_arguments(draw, kernel, stride):
    padding = tuple(draw.randint(0, size // 2) for size in kernel)
    return f"{kernel}, {draw.choice([stride, None])}, {padding}, ceil_mode={draw.one_in(2)}"


def max_pooling(draw):
    kernel, stride, dilation = window(draw)
    rest = f"dilation={dilation}, return_indices={draw.one_in(4)}"
    name = draw.choice([f"F.max_pool{draw.axes}d(x, ", f"nn.MaxPool{draw.axes}d("])
    return Case(f"{name}{pooling_arguments(draw, kernel, stride)}, {rest})", draw.images(), False)


def average_pooling(draw):
    kernel, stride, _ = window(draw, dilated=False)
    rest = f"count_include_pad={draw.one_in(2)}"
    if draw.axes > 1:
        rest += f", divisor_override={draw.choice([None] * 4 + [1, 7])}"
    name = draw.choice([f"F.avg_pool{draw.axes}d(x, ", f"nn.AvgPool{draw.axes}d("])
    call = f"{name}{pooling_arguments(draw, kernel, stride)}, {rest})"
    return Case(call, draw.images(), False, exact=False)


def other_layer(draw):
    shape = draw.images()
    if draw.one_in(8):
        return Case(f"nn.Linear({shape[-1]}, 3)", shape, False, [(3, shape[-1]), (3,)])
    calls = [
        f"nn.AdaptiveAvgPool{draw.axes}d({draw.each(1, 2, 3, 5, None)})",
        f"F.adaptive_max_pool{draw.axes}d(x, {draw.each(1, 2, 3, 5, None)})",
        f"nn.ZeroPad{draw.axes}d({draw.each(0, 1, 2) + draw.each(0, 1, 3)})",
        f"nn.Upsample(scale_factor={draw.each(1, 2, 3, 1.5)})",
        f"nn.Upsample(size={draw.sides()})",
        f"nn.{draw.choice(['Softmax', 'LogSoftmax'])}(dim={draw.randint(-4, 3)})",
        f"nn.Flatten({draw.choice(['', '2', '1, 2'])})",
        f"nn.{draw.choice(['ReLU', 'ReLU6', 'LeakyReLU', 'Sigmoid', 'Tanh'])}()",
    ]
    return Case(draw.choice(calls), shape, False, exact=False)


def linear(draw):
    return ("linear", "bilinear", "trilinear")[draw.axes - 1]


def smooth_layer(draw):
    size = draw.choice([f"scale_factor={draw.each(2, 3)}", f"size={draw.sides()}"])
    mode = draw.choice(["Reflection", "Replication", "Circular"])
    activations = ["ELU(0.5)", "SELU()", "GELU()", "GELU('tanh')", "SiLU()", "Mish()", "Softplus()"]
    calls = [
        f"nn.Upsample({size}, mode={linear(draw)!r}, align_corners={draw.one_in(2)})",
        f"nn.{mode}Pad{draw.axes}d({draw.each(0, 1, 2) * 2})",
        f"F.pad(x, {draw.each(0, 1, 2) * 2}, {draw.choice(['constant', 'reflect'])!r})",
        f"nn.{draw.choice([*activations, 'Hardswish()', 'Hardsigmoid()', 'Hardtanh(-2, 3)'])}",
    ]
    return Case(draw.choice(calls), draw.images(), False, exact=False, rounding=SUMS)


def group_norm(draw):
    groups = draw.randint(1, 3)
    channels, affine = groups * draw.randint(2, 3), not draw.one_in(3)
    call = f"nn.GroupNorm({groups}, {channels}, eps={draw.choice([0.1, 2])}, affine={affine})"
    parameters = [(channels,)] * 2 * affine
    return Case(call, draw.images(channels), False, parameters, exact=False, rounding=SUMS)


def draw_case(draw):
    kinds = [convolution, transposed, max_pooling, average_pooling] * 3
    return draw.choice([*kinds, other_layer, smooth_layer, group_norm])(draw)


def without_stray_indices(result):
    """For a window of padding alone, PyTorch's index points at a cell that is not in it."""
    if not isinstance(result, tuple):
        return result
    return result[0], result[1].masked_fill(result[0] == -np.inf, -1)


def evaluate(call, *arrays):
    x, *parameters = map(torch.from_numpy, arrays)
    result = eval(call, {"F": F, "nn": nn, "x": x} | dict(zip("wb", parameters, strict=False)))
    if isinstance(result, nn.Module):
        result.load_state_dict(dict(zip(["weight", "bias"], parameters, strict=False)))
        result = result(x)
    return without_stray_indices(result)


def in_torch(names, *arrays):
    return without_stray_indices(names["ported"](*map(torch.from_numpy, arrays)))


def in_onnx_runtime(names, *arrays):
    inputs = dict(zip("xwb", arrays, strict=False))
    floats = [onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in "xwby"]
    graph = onnx.helper.make_graph(names["nodes"], "ported", floats[: len(inputs)], floats[-1:])
    opsets = [onnx.helper.make_opsetid("", names["OPSET"])]
    model = onnx.helper.make_model_gen_version(graph, opset_imports=opsets)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def onnx_runtime_is_no_judge(case):
    """It has no -inf for a window of padding alone."""
    return any(np.isinf(results[0]).any() for _, results in case.trials)


def replay_all(file):
    failed = replay(file, "torch", "PyTorch", in_torch)
    return replay(file, "onnx", "ONNX Runtime", in_onnx_runtime, onnx_runtime_is_no_judge) or failed


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    main(
        lambda *run: record(
            *run, draw_case, evaluate, (RuntimeError, ValueError, IndexError, TypeError)
        ),
        replay_all,
    )
