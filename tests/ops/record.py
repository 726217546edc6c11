"""Records a framework's results for recorded_test.cpp.

    "$(scripts/rivals torch)/bin/python" tests/ops/record.py torch
    "$(scripts/rivals tf)/bin/python" tests/ops/record.py tf

A line is `operator spatial_axes dtype shapes arguments -> results`. Inputs follow from their shapes
by `pattern`, so only results are stored: each is a shape and its values, or the word `refused`.
"""

import importlib
import os
import random
import sys
from pathlib import Path

import numpy as np

CASES_PER_OPERATOR = {2: 40, 1: 12, 3: 20}  # By the number of spatial axes.
MOST_VALUES = 64  # In a result, to keep the files small.

rng = random.Random(1)


def pattern(shape, salt, dtype):
    """Whole numbers from -8 to 7, whose sums are exact in any order."""
    i = np.arange(np.prod(shape), dtype=np.int64) + 31 * salt + 1
    return ((i * i * 2654435761 % 2**32 >> 28) - 8).reshape(shape).astype(dtype)


def sizes(axes, low, high):
    return [rng.randint(low, high) for _ in range(axes)]


def torch_case(op, axes):
    batch = rng.choice([[], [1], [2]])
    channels = rng.randint(1, 2)
    image = [*batch, channels, *sizes(axes, 1, 8)]
    window = {
        "kernel_size": sizes(axes, 1, 4),
        "stride": sizes(axes, 1, 3),
        "padding": sizes(axes, 0, 1),
    }
    if op.startswith("conv"):
        groups = rng.randint(1, 2)
        other = rng.randint(1, 2)
        image[len(batch)] *= groups
        options = {
            "stride": sizes(axes, 1, 3),
            "padding": sizes(axes, 0, 2),
            "dilation": sizes(axes, 1, 2),
            "groups": groups,
        }
        weight = [other * groups, channels, *sizes(axes, 1, 3)]
        if op.startswith("conv_transpose"):
            weight[:2] = [channels * groups, other]
            options["output_padding"] = sizes(axes, 0, 1)
        else:
            options["padding_mode"] = rng.choice(["zeros", "reflect", "replicate", "circular"])
            if rng.random() < 0.3:
                options.update(padding="same", stride=[*[1] * (axes - 1), rng.choice([1, 1, 1, 2])])
        return [image, weight, [other * groups]], options
    if op.startswith("max_pool"):
        # A dilation can leave a window with padding alone, whose index PyTorch gets wrong.
        dilation = sizes(axes, 1, 2) if min(image[-axes:]) > 2 else [1] * axes
        return [image], {**window, "dilation": dilation, "ceil_mode": rng.random() < 0.5}
    if op.startswith("avg_pool"):
        window.update(ceil_mode=rng.random() < 0.5, count_include_pad=rng.random() < 0.5)
        if axes > 1 and rng.random() < 0.2:
            window["divisor_override"] = rng.choice([-3, 0, 1, 7])
        return [image], window
    if op.startswith("max_unpool"):
        image[-axes:] = sizes(axes, 2, 3)
        if rng.random() < 0.5:
            window.update(kernel_size=sizes(axes, 2, 3), stride=sizes(axes, 2, 3))
            window["output_size"] = [
                (image[axis] - 1) * window["stride"][axis] + rng.randint(2, 3)
                for axis in range(-axes, 0)
            ]
        return [image], {**window, "padding": [0] * axes}
    return [image], {"output_size": sizes(axes, 1, 5)}


def run_torch(torch, op, arrays, options):
    functional = torch.nn.functional
    tensors = [torch.from_numpy(array) for array in arrays]
    if "padding_mode" in options:
        x, weight, bias = tensors
        channels = (x.shape[1 - weight.dim()], weight.shape[0])
        layer = getattr(torch.nn, op.capitalize())(*channels, weight.shape[2:], **options)
        layer.requires_grad_(False)
        layer.weight.data, layer.bias.data = weight, bias
        return [layer(x)]
    if "max_pool" in op:
        return getattr(functional, op)(*tensors, **options, return_indices=True)
    if "max_unpool" in op:
        tensors.append(torch.from_numpy(pattern(arrays[0].shape, 1, np.int64) + 8) // 2)
    return [getattr(functional, op)(*tensors, **options)]


def tf_case(op, axes):
    channels = rng.randint(1, 2)
    image = [rng.randint(1, 2), *sizes(axes, 3, 8), channels]
    kernel = sizes(axes, 1, 3)
    options = {"strides": [1, *sizes(axes, 1, 3), 1], "padding": rng.choice(["SAME", "VALID"])}
    if axes == 3 and "pool" in op and options["padding"] == "SAME":
        # TensorFlow misplaces windows that leave gaps, as docs/compatibility.md says.
        options["strides"][1:-1] = map(min, options["strides"][1:-1], kernel)
    if op in ("conv2d", "max_pool") and rng.random() < 0.3:
        spatial = [sizes(2, 0, axis + 1) for axis in range(axes)]
        options["padding"] = [[0, 0], *spatial, [0, 0]]
    if op == "depthwise_conv2d":
        options["strides"][2] = options["strides"][1]
        return [image, [*kernel, channels, rng.randint(1, 3)]], options
    if op.endswith("transpose"):
        options["output_shape"] = image
        lost = [0 if options["padding"] == "SAME" else k - 1 for k in kernel]
        given = [-(-(image[1 + i] - lost[i]) // options["strides"][1 + i]) for i in range(axes)]
        given[0] += rng.random() < 0.15
        return [[image[0], *given, 2], [*kernel, channels, 2]], options
    if op.startswith("conv"):
        # On the CPU, TensorFlow's conv3d has neither groups nor dilations.
        groups = rng.randint(1, 2) if axes < 3 else 1
        image[-1] *= groups
        dilated = axes < 3 and groups == 1 and image[1] > 4
        options["dilations"] = [1, rng.randint(1, 2) if dilated else 1, *[1] * axes]
        return [image, [*kernel, channels, groups * rng.randint(1, 2)]], options
    if op == "max_pool_with_argmax":
        options["include_batch_in_index"] = rng.random() < 0.5
    if op == "max_pool" and rng.random() < 0.2:
        run = [*[1] * (axes + 1), rng.randint(2, 4)]
        return [[1, *[2, 3, 2][:axes], 6]], {"ksize": run, "strides": run, "padding": "VALID"}
    return [image], {"ksize": [1, *kernel, 1], **options}


def run_tf(tf, op, arrays, options):
    if op == "conv1d":
        options = {name.replace("strides", "stride"): value for name, value in options.items()}
    result = getattr(tf.nn, op)(*map(tf.constant, arrays), **options)
    return result if isinstance(result, tuple) else [result]


# Each operator with the types that it is recorded in. `{}` stands for the number of spatial axes.
TORCH_OPERATORS = {
    "conv{}d": ["float32", "float64", "int64"],
    "conv_transpose{}d": ["float32", "float64", "int64"],
    "max_pool{}d": ["float32", "float16", "int32"],
    "avg_pool{}d": ["float32", "float64", "int64"],
    "adaptive_max_pool{}d": ["float32", "float64"],
    "adaptive_avg_pool{}d": ["float32", "float64"],
    "max_unpool{}d": ["float32"],
}
TF_OPERATORS = {
    "conv{}d": ["float32", "float64"],
    "depthwise_conv2d": ["float32", "float64"],
    "conv{}d_transpose": ["float32", "int32"],
    "max_pool": ["float32", "int8", "int64"],
    "max_pool_with_argmax": ["float32", "int32"],
    "avg_pool": ["float32", "float64"],
}
ONLY_FOR_IMAGES = ("depthwise_conv2d", "max_pool_with_argmax")


def as_text(value):
    if isinstance(value, str):
        return value
    return ",".join(str(number).removesuffix(".0") for number in np.ravel(value) + 0)


def record(framework, op, axes, dtypes, make_case, run):
    while True:
        shapes, options = make_case(op, axes)
        dtype = rng.choice(dtypes)
        arrays = [pattern(shape, salt, dtype) for salt, shape in enumerate(shapes)]
        try:
            results = [np.asarray(result) for result in run(framework, op, arrays, options)]
        except Exception:  # Each framework has exception types of its own.
            # Most volumes that are accepted are too large to keep.
            if axes == 3 and rng.random() < 0.85:
                continue
            outcome = "refused"
        else:
            if results[0].size > MOST_VALUES:
                continue
            outcome = " ".join(f"{as_text(result.shape)} {as_text(result)}" for result in results)
        arguments = " ".join(f"{key}={as_text(value)}" for key, value in options.items())
        return f"{op} {axes} {dtype} {' '.join(map(as_text, shapes))} {arguments} -> {outcome}"


def main():
    dialect = sys.argv[1]
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # docs/compatibility.md says why.
    module, operators, make_case, run = {
        "torch": ("torch", TORCH_OPERATORS, torch_case, run_torch),
        "tf": ("tensorflow", TF_OPERATORS, tf_case, run_tf),
    }[dialect]
    framework = importlib.import_module(module)
    lines = [f"# Recorded from {module} {framework.__version__} by tests/ops/record.py."]
    for axes, count in CASES_PER_OPERATOR.items():
        for name, dtypes in operators.items():
            if axes != 2 and name in ONLY_FOR_IMAGES:
                continue
            # TensorFlow has few other types for volumes.
            kept = dtypes[:1] if (dialect, axes) == ("tf", 3) else dtypes
            op = name.format(axes)
            lines += [record(framework, op, axes, kept, make_case, run) for _ in range(count)]
    (Path(__file__).parent / "recorded" / f"{dialect}.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
