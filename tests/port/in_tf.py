"""The steps of parity.py that need TensorFlow or Keras."""

import os
import warnings

import keras
import tensorflow as tf
from recording import SUMS, Case, main, record, replay


def window(draw):
    kernel, stride = draw.each(1, 2, 3, 3, 4, 5), draw.each(1, 2, 2, 3, 4)
    if draw.axes == 3:
        # With longer strides, TensorFlow's SAME windows depend on whether it has oneDNN.
        stride = tuple(min(step, size + 1) for step, size in zip(stride, kernel, strict=True))
    return kernel, stride, draw.each(1, 1, 1, 2, 3)


def named_padding(draw):
    return draw.choice(["SAME", "SAME", "VALID"])


def any_padding(draw):
    if draw.axes == 2 and draw.one_in(4):
        return [[0, 0], list(draw.pair(0, 1, 2, 3)), list(draw.pair(0, 1, 2)), [0, 0]]
    return named_padding(draw)


def steps(numbers):
    """`conv3d` takes them only with those of the batch and the channels."""
    return [1, *numbers, 1] if len(numbers) == 3 else numbers


def layer(draw, name, *arguments, ending=""):
    return f"keras.layers.{name}{draw.axes}D{ending}({', '.join(map(str, arguments))})"


def activation(draw):
    return draw.choice([None, None, "relu", "relu6"])


def convolution(draw):
    kernel, stride, dilation = window(draw)
    groups = draw.choice([1, 1, 2])
    inputs, outputs = groups * draw.randint(1, 2), groups * draw.randint(1, 2)
    weights = (*kernel, inputs // groups, outputs)
    if draw.one_in(2):
        rest = f"{steps(stride)}, {any_padding(draw)!r}, dilations={steps(dilation)}"
        call = f"tf.nn.conv{draw.axes}d(x, w, {rest})"
        return Case(call, draw.images(inputs), True, [weights])
    rest = f"dilation_rate={dilation}, groups={groups}, activation={activation(draw)!r}"
    padding = "causal" if draw.axes == 1 and draw.one_in(3) else named_padding(draw).lower()
    call = layer(draw, "Conv", outputs, kernel, stride, repr(padding), rest)
    return Case(call, draw.images(inputs), True, [weights, (outputs,)])


def depthwise(draw):
    draw.axes = min(draw.axes, 2)
    kernel, _, dilation = window(draw)
    # With both a stride and a dilation, TensorFlow's result is wrong.
    stride = draw.randint(1, 3) if max(dilation) == 1 else 1
    shape, multiplier, padding = draw.images(), draw.randint(1, 2), named_padding(draw)
    weights = (*kernel, shape[1], multiplier)
    if draw.axes == 2 and draw.one_in(2):
        rest = f"{[1, stride, stride, 1]}, {padding!r}, dilations={dilation}"
        return Case(f"tf.nn.depthwise_conv2d(x, w, {rest})", shape, True, [weights])
    rest = f"{stride}, {padding.lower()!r}, {multiplier}, dilation_rate={dilation}"
    call = f"keras.layers.DepthwiseConv{draw.axes}D({kernel}, {rest})"
    return Case(call, shape, True, [weights, (shape[1] * multiplier,)])


def transposed(draw):
    kernel, stride, _ = window(draw)
    shape, outputs = draw.images(), draw.randint(1, 3)
    weights = (*kernel, outputs, shape[1])
    if draw.one_in(2):
        extra = draw.choice([None, None, draw.each(0, 1, 2)])
        rest = f"{named_padding(draw).lower()!r}, output_padding={extra}"
        rest += f", activation={activation(draw)!r}"
        call = layer(draw, "Conv", outputs, kernel, stride, rest, ending="Transpose")
        return Case(call, shape, True, [weights, (outputs,)])
    padding = any_padding(draw)
    outputs_along = []
    for axis in range(draw.axes):
        cut = 0 if isinstance(padding, str) else sum(padding[axis + 1])
        first = (shape[axis + 2] - 1) * stride[axis]
        first += 1 if padding == "SAME" else kernel[axis] - cut
        outputs_along.append(max(first + draw.randrange(stride[axis]), 1))
    rest = f"{[shape[0], *outputs_along, outputs]}, {stride}, {padding!r}"
    call = f"tf.nn.conv{draw.axes}d_transpose(x, w, {rest})"
    return Case(call, shape, True, [weights])


def max_pooling(draw):
    kernel, stride, _ = window(draw)
    padding = named_padding(draw)
    across = [1, *draw.each(1), draw.randint(2, 3)]
    batch = f"include_batch_in_index={draw.one_in(2)}"
    calls = [
        *[f"tf.nn.max_pool(x, {kernel}, {stride}, {any_padding(draw)!r})"] * 3,
        f"tf.nn.max_pool{draw.axes}d(x, {kernel}, {stride}, {padding!r})",
        layer(draw, "MaxPooling", kernel, draw.choice([stride, None]), repr(padding.lower())),
    ]
    if draw.axes == 2:
        calls.append(f"tf.nn.max_pool_with_argmax(x, {kernel}, {stride}, {padding!r}, {batch})")
    if draw.axes < 3:
        calls.append(f"tf.nn.max_pool(x, {across}, {across}, {padding!r})")
    return Case(draw.choice(calls), draw.images(draw.choice([1, 2, 3, 6])), True)


def average_pooling(draw):
    kernel, stride, _ = window(draw)
    padding = named_padding(draw)
    calls = [
        f"tf.nn.avg_pool{draw.choice(['', f'{draw.axes}d'])}(x, {kernel}, {stride}, {padding!r})",
        layer(draw, "AvgPool", kernel, draw.choice([stride, None]), repr(padding.lower())),
    ]
    return Case(draw.choice(calls), draw.images(), True, exact=False)


def sizes(draw, *choices):
    """Some layers for signals take no tuple."""
    return draw.each(*choices) if draw.axes > 1 else draw.choice(choices)


def sides(draw):
    pairs = tuple(draw.pair(0, 1, 2) for _ in range(draw.axes))
    return pairs if draw.axes > 1 else pairs[0]


def other_layer(draw):
    shape = draw.images()
    if draw.one_in(8):
        return Case("keras.layers.Dense(3, 'relu')", shape, True, [(shape[1], 3), (3,)])
    functions = ["relu", "leaky_relu", "sigmoid", "tanh", "softmax", "log_softmax", "linear"]
    calls = [
        f"Global{draw.choice(['Max', 'Average'])}Pooling{draw.axes}D(keepdims={draw.one_in(2)})",
        f"ZeroPadding{draw.axes}D({draw.choice([2, sides(draw)])})",
        f"UpSampling{draw.axes}D({sizes(draw, 1, 2, 3)})",
        f"Softmax({draw.randint(-2, 2)})",
        f"Activation({draw.choice(functions)!r})",
        draw.choice(["Flatten()", "LeakyReLU()", "ReLU(4, 0.5)", "Dropout(0.5)"]),
    ]
    return Case("keras.layers." + draw.choice(calls), shape, True, exact=False)


def group_norm(draw):
    groups = draw.randint(1, 3)
    channels, affine = groups * draw.randint(2, 3), not draw.one_in(3)
    rest = f"epsilon={draw.choice([0.1, 2])}, center={affine}, scale={affine}"
    call = f"keras.layers.GroupNormalization({draw.choice([groups, groups, -1])}, {rest})"
    parameters = [(channels,)] * 2 * affine
    return Case(call, draw.images(channels), True, parameters, exact=False, rounding=SUMS)


def draw_case(draw):
    kinds = [convolution, transposed, max_pooling, average_pooling] * 3
    return draw.choice([*kinds, depthwise, other_layer, group_norm])(draw)


def evaluate(call, *arrays):
    x, *parameters = map(tf.constant, arrays)
    names = {"tf": tf, "keras": keras, "x": x} | dict(zip("wb", parameters, strict=False))
    result = eval(call, names)
    if not isinstance(result, keras.Layer):
        return result
    if parameters:
        result.build(x.shape)
        result.set_weights(parameters)
    return result(x)


def in_tf(names, *arrays):
    return names["ported"](*map(tf.constant, arrays))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    # Keras would compile each grouped convolution, which takes far longer than running it.
    tf.config.run_functions_eagerly(True)
    title = "TensorFlow with oneDNN" if os.environ["TF_ENABLE_ONEDNN_OPTS"] == "1" else "TensorFlow"
    main(
        lambda *run: record(*run, draw_case, evaluate, (tf.errors.OpError, ValueError)),
        lambda file: replay(file, "tf", title, in_tf),
    )
