"""The steps of models.py that need PyTorch."""

import copy
import io
import sys
import warnings
from pathlib import Path

import model_cases
import numpy as np
import torch
import torch.nn.functional as F
from in_torch import linear, pooling_arguments, window
from model_cases import Case, Traits, draw_shape, draw_trials, port_files, rounded, save_case
from onnx_cases import port_operators
from torch import nn

import transom

ACTIVATIONS = ["ReLU()", "ReLU6()", "LeakyReLU(0.2)", "SiLU()", "GELU()", "Hardswish()", "Tanh()"]
ACTIVATIONS += ["Sigmoid()", "ELU(0.5)", "Mish()", "Hardsigmoid()", "GELU('tanh')", "Softplus()"]


class Sketch:
    """The source of a module, each line of which has run on an example."""

    def __init__(self, draw, shape):
        self.draw, self.members, self.lines = draw, [], []
        self.names = {"torch": torch, "nn": nn, "F": F, "self": nn.Module()}
        self.names["x"] = torch.zeros(shape)
        self.may_transpose = False

    def shape(self, name="x"):
        return tuple(self.names[name].shape)

    def layer(self, definition):
        name = f"self.layer{len(self.members)}"
        self.members.append(f"{name} = nn.{definition}")
        exec(self.members[-1] + ".eval()", self.names)
        return name

    def line(self, text):
        self.lines.append(text)
        exec(text, self.names)

    def apply(self, definition, name="x"):
        self.line(f"{name} = {self.layer(definition)}({name})")

    def attempt(self, step):
        """Takes the step back if PyTorch refuses it, or if the images grow large."""
        before = len(self.members), len(self.lines), self.names["x"]
        try:
            step(self, self.draw)
            assert 0 < self.names["x"].numel() < 20000 and self.names["x"].isfinite().all()
        except (RuntimeError, ValueError, AssertionError):
            del self.members[before[0] :], self.lines[before[1] :]
            self.names["x"] = before[2]

    def source(self, results):
        members = "".join(f"        {line}\n" for line in self.members)
        lines = "".join(f"        {line}\n" for line in self.lines)
        return (
            "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n\n\n"
            "class Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
            f"{members}\n    def forward(self, x):\n{lines}        return {results}\n"
        )


def convolution(net, draw):
    kernel, stride, dilation = window(draw, dilated=draw.one_in(3))
    stride = tuple(min(step, 2) for step in stride)
    inputs = net.shape()[1]
    groups = draw.choice([1, 1, 1, 2, inputs])
    padding = draw.each(0, 1, 2)
    if draw.one_in(4):
        stride, padding = 1, "same"
    mode = draw.choice(["zeros"] * 5 + ["reflect", "replicate", "circular"])
    rest = f"{stride}, {padding!r}, {dilation}, {groups}, {not draw.one_in(3)}, {mode!r}"
    outputs = groups * draw.randint(1 + (groups == 1), 3)
    net.apply(f"Conv{draw.axes}d({inputs}, {outputs}, {kernel}, {rest})")


def transposed(net, draw):
    kernel, stride, dilation = window(draw, dilated=draw.one_in(5))
    groups = draw.choice([1, 1, 1, 2])
    extra = tuple(draw.randrange(max(pair)) for pair in zip(stride, dilation, strict=True))
    rest = f"{stride}, {draw.each(0, 1, 2)}, {extra}, {groups}, dilation={dilation}"
    net.apply(
        f"ConvTranspose{draw.axes}d({net.shape()[1]}, {2 * draw.randint(1, 2)}, {kernel}, {rest})"
    )


def pooling(net, draw):
    kernel, stride, dilation = window(draw, dilated=draw.one_in(4))
    arguments = pooling_arguments(draw, kernel, tuple(min(step, 3) for step in stride))
    choices = [
        *[f"MaxPool{draw.axes}d({arguments}, dilation={dilation})"] * 3,
        *[f"AvgPool{draw.axes}d({arguments}, count_include_pad={draw.one_in(2)})"] * 3,
        f"Adaptive{draw.choice(['Avg', 'Max'])}Pool{draw.axes}d({draw.each(2, 3, 5)})",
    ]
    net.apply(draw.choice(choices))


def batch_norm(draw, channels, axes=None):
    rest = f"{draw.choice([1e-5, 1e-3, 0.1])}, {draw.choice([0.1, 0.01, 0.25])}"
    return f"BatchNorm{axes or draw.axes}d({channels}, {rest}, affine={not draw.one_in(4)})"


def norm(net, draw):
    _, channels, *sizes = net.shape()
    assert np.prod(sizes) > 8
    choices = [batch_norm(draw, channels)] * 3
    choices += [f"GroupNorm({draw.choice([1, 2, channels])}, {channels}, 0.01)"]
    choices += [f"InstanceNorm{draw.axes}d({channels}, 0.01, affine={draw.one_in(2)})"]
    net.apply(draw.choice(choices))


def activation(net, draw):
    net.apply(draw.choice([*ACTIVATIONS, f"PReLU({net.shape()[1]})", "Softmax(dim=1)"]))


def other_layer(net, draw):
    mode = draw.choice(["'nearest'", f"{linear(draw)!r}", f"{linear(draw)!r}, align_corners=True"])
    padding = draw.each(0, 1, 2) + draw.each(0, 1, 3)
    choices = [
        f"Upsample(scale_factor={draw.each(2, 2, 3, 1.5)}, mode={mode})",
        f"{draw.choice(['Zero', 'Reflection', 'Replication'])}Pad{draw.axes}d({padding})",
        draw.choice(["Dropout(0.25)", f"Dropout{draw.axes}d(0.5)"]),
    ]
    net.apply(draw.choice(choices))


def branches(net, draw):
    channels = net.shape()[1]
    shared = net.layer(f"Conv{draw.axes}d({channels}, {channels}, 3, padding=1)")
    net.line(f"y = {shared}(x)")
    net.apply(draw.choice([batch_norm(draw, channels), *ACTIVATIONS[:3]]), "y")
    merges = ["F.relu(x + y)", "x * torch.sigmoid(y)", "x - 0.5 * y", f"x + {shared}(y)"]
    merges += ["torch.cat([x, y], 1)", "torch.cat([y, x, y], dim=1)", "torch.cat([x, y], -1)"]
    net.line(f"x = {draw.choice(merges)}")


def squeeze_and_excite(net, draw):
    channels = net.shape()[1]
    means = [
        f"x.mean({(2, 3, 4)[: draw.axes]})",
        f"F.adaptive_avg_pool{draw.axes}d(x, 1).flatten(1)",
    ]
    net.line(f"y = {draw.choice(means)}")
    net.apply(f"Linear({channels}, {channels})", "y")
    net.line(f"x = x * torch.sigmoid(y).view{(-1, channels, *draw.each(1))}")


def dense(net, draw, outputs):
    net.line(draw.choice(["x = torch.flatten(x, 1)", "x = x.view(x.size(0), -1)"]))
    for _ in range(draw.randint(0, 2)):
        net.apply(draw.choice(["Dropout(0.1)", "ReLU()", batch_norm(draw, net.shape()[1], 1)]))
    net.apply(f"Linear({net.shape()[1]}, {outputs}, {not draw.one_in(4)})")


def bottleneck(net, draw):
    dense(net, draw, 60)
    net.apply(draw.choice(["Tanh()", batch_norm(draw, 60, 1)]))
    net.line(f"x = x.view{(-1, 3, *[(20,), (4, 5), (2, 2, 5)][draw.axes - 1])}")


def rearrangement(net, draw):
    _, channels, *sizes = net.shape()
    if draw.one_in(2):
        net.line(f"x = x.view{(-1, 2, channels // 2, *sizes)}.transpose(1, 2)")
        net.line(f"x = x.reshape{(-1, channels, *sizes)}")
        assert channels % 2 == 0
    else:
        net.line(f"x = x.permute{(0, *range(2, draw.axes + 2), 1)}")
        net.apply(f"LayerNorm({channels}, 0.01)")
        net.apply(f"Linear({channels}, 4)")
        net.line(f"x = x.permute{(0, draw.axes + 1, *range(1, draw.axes + 1))}.contiguous()")
    net.may_transpose = True


def draw_source(draw, shape):
    net = Sketch(draw, shape)
    net.apply(f"Conv{draw.axes}d({shape[1]}, 4, 3, padding=1)")
    steps = [convolution, convolution, pooling, norm, activation, branches] * 3
    steps += [transposed, other_layer, squeeze_and_excite] * 2 + [bottleneck, rearrangement]
    for _ in range(draw.randint(3, 8)):
        net.attempt(draw.choice(steps))
    results = "x"
    if draw.one_in(6):
        net.line("z = x")
        results = "x, z"
    if draw.one_in(2):
        if draw.one_in(3):
            net.apply(f"AdaptiveAvgPool{draw.axes}d(1)")
        dense(net, draw, 5)
    return net.source(results), net.may_transpose


def run(model, x):
    with torch.no_grad():
        return model(torch.from_numpy(x))


def traits_of(model):
    layers = list(model.modules())
    norms = [(m.eps, m.momentum) for m in layers if isinstance(m, nn.modules.batchnorm._BatchNorm)]
    rates = [m.p for m in layers if isinstance(m, nn.modules.dropout._DropoutNd)]
    return Traits(sum(p.numel() for p in model.parameters()), rounded(norms), rounded(rates))


def check_training(model, x):
    results = model.train()(torch.from_numpy(x))
    sum(
        y.square().mean() for y in (results if isinstance(results, tuple) else [results])
    ).backward()
    for name, parameter in model.named_parameters():
        assert parameter.grad is not None and parameter.grad.isfinite().all(), name


def port_live(model, shape):
    def port(target, folder):
        before = copy.deepcopy(model.state_dict())
        transom.port(model.train(), shape, to=target, out=folder)
        assert all(layer.training for layer in model.modules())
        assert all(torch.equal(before[name], now) for name, now in model.state_dict().items())

    return port


def port_random(root, index, draw):
    torch.manual_seed(draw.getrandbits(32))
    shape = draw_shape(draw)
    source, may_transpose = draw_source(draw, shape)
    names = {}
    exec(source, names)
    model = names["Net"]().eval()
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(*((0.5, 1.5) if name.endswith(("var", "weight")) else (-0.5, 0.5)))
    trials = draw_trials(draw, lambda x: run(model, x), shape, channels_last=False)
    # Keras needs further weights for a dilated transposed convolution.
    layers = [m for m in model.modules() if isinstance(m, nn.modules.conv._ConvTransposeNd)]
    traits = traits_of(model) if all(max(m.dilation) == 1 for m in layers) else None

    route = ["live", "source", "onnx"][index % 3]
    exported = io.BytesIO()
    # The exporter refuses some of these, and then prints its whole graph.
    if route == "onnx" and ("d((" in source and "Adaptive" in source or "affine=False" in source):
        route = "live"
    if route == "onnx":
        try:
            torch.onnx.export(model, (torch.zeros(shape),), exported, dynamo=False)
        except torch.onnx.OnnxExporterError:
            route = "live"
    folder = root / f"torch {route}-{index}"
    folder.mkdir(parents=True)
    if route == "live":
        port = port_live(model, shape)
    elif route == "source":
        (folder / "net.py").write_text(source)
        np.savez(folder / "net.npz", **model.state_dict())
        size = "x".join(map(str, shape))
        port = port_files(folder / "net.py", size, "--weights", folder / "net.npz")
    else:
        # Exporting folds batch norms and leaves out dropout.
        (folder / "net.onnx").write_bytes(exported.getvalue())
        port, traits = port_files(folder / "net.onnx"), None
    save_case(folder, Case(source, trials, traits, may_transpose), port)


def port_real(root, draw):
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    shape = (1, 3, 224, 224)
    trials = draw_trials(draw, lambda x: run(model, x), shape, channels_last=False)
    folder = root / "ResNet-18 onnx-0"
    folder.mkdir(parents=True)
    torch.onnx.export(model, (torch.zeros(shape),), folder / "net.onnx", verbose=False)
    save_case(folder, Case("timm", trials, None), port_files(folder / "net.onnx"))
    case = Case("timm", trials, traits_of(model))
    save_case(root / "ResNet-18 live-0", case, port_live(model, shape))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    warnings.filterwarnings("error", "(?s).*exported instead")
    if "port" in sys.argv:
        port_operators(Path(sys.argv[1]))
    model_cases.main("torch", sys.modules[__name__])
