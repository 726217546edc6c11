"""The steps of models.py that need Keras."""

import sys
import warnings

import keras
import model_cases
import numpy as np
import tensorflow as tf
from in_tf import sides, sizes
from keras import layers
from model_cases import Case, Traits, draw_shape, draw_trials, port_files, rounded, save_case
from recording import to_last

import transom

ACTIVATIONS = ["relu", "relu6", "swish", "gelu", "tanh", "sigmoid", "elu", "selu", "hard_swish"]


class Sketch:
    """The source of a functional model, each line of which has been run."""

    def __init__(self, draw, shape):
        self.draw, self.lines = draw, []
        self.names = {"keras": keras, "layers": layers}
        self.line(f"inputs = keras.Input({shape})")
        self.may_transpose = False

    def shape(self):
        return self.names["x"].shape

    def line(self, text):
        self.lines.append(text)
        exec(text, self.names)

    def apply(self, definition, name="x"):
        self.line(f"{name} = layers.{definition}({name})")

    def attempt(self, step):
        """Takes the step back if Keras refuses it, or if the images grow large."""
        before = len(self.lines), self.names["x"]
        try:
            step(self, self.draw)
            assert min(self.shape()[1:]) > 0 and np.prod(self.shape()[1:]) < 20000
        except (ValueError, AssertionError):
            del self.lines[before[0] :]
            self.names["x"] = before[1]


def padding(draw):
    return repr(draw.choice(["same", "same", "valid"]))


def convolution(net, draw):
    kernel, stride = draw.each(1, 2, 3, 3, 4, 5), draw.choice([1, 1, 2, 2, 3])
    stride = min(stride, min(kernel) + 1) if draw.axes == 3 else stride
    rest = f"{kernel}, {stride}, {padding(draw)}, use_bias={not draw.one_in(3)}"
    rest += f", activation={draw.choice([None] * 5 + ACTIVATIONS)!r}"
    dilation = f"dilation_rate={draw.each(1, 2) if stride == 1 else 1}"
    multiplier = f"depth_multiplier={draw.randint(1, 2)}"
    filters, groups = 2 * draw.randint(1, 3), draw.randint(1, 2)
    choices = [
        *[f"Conv{draw.axes}D({filters}, {rest}, {dilation}, groups={groups})"] * 3,
        f"Conv{draw.axes}DTranspose({draw.randint(2, 4)}, {rest})",
    ]
    if draw.axes < 3:
        choices += [
            f"DepthwiseConv{draw.axes}D({rest}, {dilation}, {multiplier})",
            f"SeparableConv{draw.axes}D({draw.randint(2, 5)}, {rest}, {dilation}, {multiplier})",
        ]
    if draw.axes == 1:
        choices.append(f"Conv1D(4, {kernel}, {stride}, 'causal', {dilation})")
    net.apply(draw.choice(choices))


def pooling(net, draw):
    rest = f"{draw.each(2, 3, 3, 4)}, {draw.choice([None, draw.each(1, 2, 3)])}, {padding(draw)}"
    net.apply(f"{draw.choice(['Max', 'Average'])}Pooling{draw.axes}D({rest})")


def batch_norm(draw):
    rest = f"momentum={draw.choice([0.99, 0.9, 0.999])}, epsilon={draw.choice([1e-3, 1e-5, 0.1])}"
    return f"BatchNormalization({rest}, center={not draw.one_in(5)}, scale={not draw.one_in(5)})"


def norm(net, draw):
    assert np.prod(net.shape()[1:-1]) > 8
    group_norm = f"GroupNormalization({draw.choice([1, 2])}, epsilon=0.01)"
    net.apply(draw.choice([batch_norm(draw)] * 3 + [group_norm]))


def other_layer(net, draw):
    prelu = f"PReLU(shared_axes={[1, 2, 3][: draw.axes]})"
    method = f", interpolation={draw.choice(['nearest', 'bilinear'])!r}" if draw.axes == 2 else ""
    choices = [
        f"Activation({draw.choice(ACTIVATIONS)!r})",
        draw.choice(["ReLU(6.0)", "LeakyReLU(0.1)", "Softmax()", prelu]),
        f"UpSampling{draw.axes}D({sizes(draw, 2, 3)}{method})",
        f"{draw.choice(['ZeroPadding', 'Cropping'])}{draw.axes}D({sides(draw)})",
        draw.choice(
            [
                "Dropout(0.25)",
                f"SpatialDropout{draw.axes}D(0.5)",
                "Rescaling(0.5, -1.0)",
                "Dense(4)",
            ]
        ),
    ]
    net.apply(draw.choice(choices))


def branches(net, draw):
    net.line(
        f"y = layers.Conv{draw.axes}D({net.shape()[-1]}, {draw.choice([2, 3])}, padding='same')(x)"
    )
    net.apply(draw.choice([batch_norm(draw), "ReLU()"]), "y")
    merge = draw.choice(
        ["Add()", "Multiply()", "Concatenate()", "Concatenate(axis=1)", "Maximum()"]
    )
    net.line(f"x = {draw.choice([f'layers.{merge}([x, y])'] * 4 + ['x + y'])}")


def squeeze_and_excite(net, draw):
    channels, keeps = net.shape()[-1], draw.one_in(2)
    net.line(f"y = layers.GlobalAveragePooling{draw.axes}D(keepdims={keeps})(x)")
    net.apply(f"Dense({channels}, activation='sigmoid')", "y")
    if not keeps:
        net.apply(f"Reshape({(*draw.each(1), channels)})", "y")
    net.line("x = layers.Multiply()([x, y])")


def dense(net, draw, outputs):
    if draw.one_in(4):
        net.line(f"y = layers.Flatten()(layers.MaxPooling{draw.axes}D(2, padding='same')(x))")
        net.line("x = layers.Concatenate()([layers.Flatten()(x), y])")
    else:
        net.apply(draw.choice(["Flatten()", "Flatten()", f"GlobalMaxPooling{draw.axes}D()"]))
    for _ in range(draw.randint(0, 2)):
        net.apply(draw.choice(["Dropout(0.1)", "ReLU()", batch_norm(draw)]))
    net.apply(f"Dense({outputs}, activation={draw.choice([None, 'tanh', 'relu'])!r})")


def bottleneck(net, draw):
    dense(net, draw, 60)
    net.apply(f"Reshape({(*[(20,), (4, 5), (2, 2, 5)][draw.axes - 1], 3)})")


def rearrangement(net, draw):
    net.apply(
        draw.choice(
            [f"Permute({(2, 1, 3, 4)[: draw.axes + 1]})", "LayerNormalization(epsilon=0.01)"]
        )
    )
    net.may_transpose = True


def draw_source(draw, shape):
    net = Sketch(draw, shape)
    net.line(f"x = layers.Conv{draw.axes}D(4, 3, padding='same')(inputs)")
    steps = [convolution, convolution, pooling, norm, other_layer, other_layer, branches] * 2
    for _ in range(draw.randint(3, 8)):
        net.attempt(draw.choice([*steps, squeeze_and_excite, bottleneck, rearrangement]))
    if draw.one_in(2):
        dense(net, draw, 5)
    # Where no layer needs the image's size, half of the models leave it open.
    lines = [*net.lines, "model = keras.Model(inputs, x)"]
    if not any("Flatten" in line for line in lines) and draw.one_in(2):
        lines[0] = f"inputs = keras.Input({(*draw.each(None), shape[-1])})"
    return "\n".join(
        ["import keras", "from keras import layers", "", *lines, ""]
    ), net.may_transpose


def run(model, x):
    return model(x)


def traits_of(model):
    norms = [m for m in model.layers if isinstance(m, layers.BatchNormalization)]
    rates = [m.rate for m in model.layers if isinstance(m, layers.Dropout) and m.rate > 0]
    return Traits(
        sum(int(np.prod(weight.shape)) for weight in model.trainable_weights),
        rounded((m.epsilon, 1 - m.momentum) for m in norms),
        rounded(rates),
    )


def check_training(model, x):
    with tf.GradientTape() as tape:
        results = keras.tree.flatten(model(to_last(x), training=True))
        loss = sum(tf.reduce_mean(tf.square(y)) for y in results)
    gradients = tape.gradient(loss, model.trainable_weights)
    for weight, gradient in zip(model.trainable_weights, gradients, strict=True):
        assert gradient is not None and np.isfinite(gradient).all(), weight.path


def port_live(model, shape):
    return lambda target, folder: transom.port(model, shape, to=target, out=folder)


def port_random(root, index, draw):
    keras.utils.set_random_seed(draw.getrandbits(31))
    shape = draw_shape(draw)
    sample = (*shape[2:], shape[1])
    source, may_transpose = draw_source(draw, sample)
    names = {}
    exec(source, names)
    model = names["model"]
    for weight in model.weights:
        if "kernel" not in weight.name:
            is_scale = weight.name in ("gamma", "moving_variance")
            weight.assign(np.random.uniform(is_scale - 0.5, is_scale + 0.5, weight.shape))
    trials = draw_trials(draw, model, shape, channels_last=True)

    route = ["live", "source"][index % 2]
    folder = root / f"keras {route}-{index}"
    folder.mkdir(parents=True)
    port = port_live(model, (1, *sample))
    if route == "source":
        (folder / "net.py").write_text(source)
        np.savez(folder / "net.npz", *model.get_weights())
        size = "x".join(map(str, (1, *sample)))
        port = port_files(folder / "net.py", size, "--weights", folder / "net.npz")
    save_case(folder, Case(source, trials, traits_of(model), may_transpose), port)


def calibrate(model, x):
    """Gives the batch norms the statistics of their inputs, as training would."""
    norms = [m for m in model.layers if isinstance(m, layers.BatchNormalization)]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.gamma.assign(np.random.uniform(0.5, 1.5, norm.gamma.shape))
        norm.beta.assign(np.random.uniform(-0.5, 0.5, norm.beta.shape))
        norm.momentum = 0.0
    model(x, training=True)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum


def port_real(root, draw):
    keras.utils.set_random_seed(draw.getrandbits(31))
    for name, scale in (("MobileNetV2", 1), ("EfficientNetB0", 128)):
        model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
        for layer in model.layers:
            if isinstance(layer, layers.Normalization):
                layer.adapt(np.random.normal(0.1, 0.5, (2, 8, 8, 3)))
        calibrate(model, scale * np.random.normal(size=(4, 224, 224, 3)))
        trials = draw_trials(draw, model, (1, 3, 224, 224), channels_last=True, scale=scale)
        case = Case(name, trials, traits_of(model))
        save_case(root / f"{name} live-0", case, port_live(model, None))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    warnings.filterwarnings("error", "(?s).*exported instead")
    model_cases.main("keras", sys.modules[__name__])
