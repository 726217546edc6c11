"""Gradients against PyTorch's: of seeded graphs with branches, and of the usual architectures."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from graphs import assert_match, oracle, parse, random
from safetensors.numpy import load_file, save_file
from torch import nn
from torch.nn import functional as F
from torchvision import models
from torchvision.models import convnext, efficientnet, mobilenetv3, resnet

sys.path.append(str(Path(__file__).parents[2] / "bench"))
from architectures import UNet

WEIGHTS = {
    "w3": (8, 8, 3, 3),
    "w1": (8, 8, 1, 1),
    "depthwise": (8, 1, 3, 3),
    "wide": (8, 16, 1, 1),
    "up": (8, 8, 2, 2),
    "matrix": (8, 8),
    "scale": (8,),
    "shift": (8,),
    "slopes": (8, 1, 1),
}
SIZES = {
    "pads": [0, 0, 1, 1] * 2,
    "groups": [0, 2, 4, 8, 8],
    "whole": [0, 8, 8, 8],
    "one": [1],
    "two": [2],
    "end": [99],
    "pixels": [2, 3],
    "picks": [3, 3, 0, 7, 1, 2, 3, 5],
    "twice": np.float32([1, 1, 2, 2]),
    "six": np.float32(0.6),
}
HALVED = "{y}p = MaxPool<kernel_shape=[2,2], strides=[2,2]>({a}) "

# Each keeps the shape Nx8x8x8, so that any can read any.
PIECES = {
    "{y} = Conv<pads=[1,1,1,1]>({a}, w3)": lambda a, b, p: F.conv2d(a, p["w3"], padding=1),
    "{y} = Conv({a}, w1, shift)": lambda a, b, p: F.conv2d(a, p["w1"], p["shift"]),
    "{y} = Conv<group=8, pads=[1,1,1,1]>({a}, depthwise)": lambda a, b, p: F.conv2d(
        a, p["depthwise"], padding=1, groups=8
    ),
    '{y}p = Pad<mode="reflect">({a}, pads) {y} = Conv({y}p, w3)': lambda a, b, p: F.conv2d(
        F.pad(a, [1] * 4, "reflect"), p["w3"]
    ),
    "{y}c = Concat<axis=1>({a}, {b}) {y} = Conv({y}c, wide)": lambda a, b, p: F.conv2d(
        torch.cat([a, b], 1), p["wide"]
    ),
    "{y}w = Tanh(w1) {y} = Conv({a}, {y}w)": lambda a, b, p: F.conv2d(a, p["w1"].tanh()),
    HALVED + "{y} = ConvTranspose<strides=[2,2]>({y}p, up)": lambda a, b, p: F.conv_transpose2d(
        F.max_pool2d(a, 2), p["up"], stride=2
    ),
    HALVED + '{y} = Resize<mode="linear">({y}p, , twice)': lambda a, b, p: F.interpolate(
        F.max_pool2d(a, 2), scale_factor=2, mode="bilinear"
    ),
    "{y} = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>({a})": lambda a, b, p: F.max_pool2d(
        a, 3, 1, 1
    ),
    "{y} = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>({a})": lambda a, b, p: F.avg_pool2d(
        a, 3, 1, 1, count_include_pad=False
    ),
    "{y} = Relu({a})": lambda a, b, p: a.relu(),
    "{y} = Clip({a}, , six)": lambda a, b, p: F.hardtanh(a, -np.inf, float(SIZES["six"])),
    "{y} = HardSwish({a})": lambda a, b, p: F.hardswish(a),
    "{y} = Gelu({a})": lambda a, b, p: F.gelu(a),
    "{y} = Mish({a})": lambda a, b, p: F.mish(a),
    "{y} = Elu({a})": lambda a, b, p: F.elu(a),
    "{y} = PRelu({a}, slopes)": lambda a, b, p: F.prelu(a, p["slopes"].flatten()),
    "{y}s = Sigmoid({a}) {y} = Mul({a}, {y}s)": lambda a, b, p: F.silu(a),
    "{y}m = GlobalAveragePool({a}) {y}s = Sigmoid({y}m) {y} = Mul({b}, {y}s)": lambda a, b, p: (
        b * a.mean((2, 3), keepdim=True).sigmoid()
    ),
    "{y} = Add({a}, {b})": lambda a, b, p: a + b,
    "{y} = Sub({b}, scale)": lambda a, b, p: b - p["scale"],
    "{y} = Max({a}, {b})": lambda a, b, p: torch.maximum(a, b),
    "{y}s = Softplus({b}) {y}t = Add({y}s, six) {y} = Div({a}, {y}t)": lambda a, b, p: (
        a / (F.softplus(b) + float(SIZES["six"]))
    ),
    "{y}m = ReduceMax({a}, pixels) {y} = Sub({b}, {y}m)": lambda a, b, p: (
        b - a.amax((2, 3), keepdim=True)
    ),
    "{y} = BatchNormalization<epsilon=0.1>({a}, scale, shift, mean, variance)": lambda a, b, p: (
        F.batch_norm(a, None, None, p["scale"], p["shift"], training=True, eps=0.1)
    ),
    "{y} = GroupNormalization<num_groups=2, epsilon=0.1>({a}, scale, shift)": lambda a, b, p: (
        F.group_norm(a, 2, p["scale"], p["shift"], 0.1)
    ),
    "{y} = InstanceNormalization<epsilon=0.1>({a}, scale, shift)": lambda a, b, p: F.group_norm(
        a, 8, p["scale"], p["shift"], 0.1
    ),
    "{y} = LayerNormalization<epsilon=0.1>({a}, scale, shift)": lambda a, b, p: F.layer_norm(
        a, [8], p["scale"], p["shift"], 0.1
    ),
    "{y} = LogSoftmax<axis=1>({a})": lambda a, b, p: a.log_softmax(1),
    "{y}s = Softmax({a}) {y} = MatMul({y}s, {b})": lambda a, b, p: a.softmax(-1) @ b,
    "{y}r = Relu({a}) {y}n = ReduceL2({y}r, one) {y} = Mul({b}, {y}n)": lambda a, b, p: (
        b * torch.linalg.vector_norm(a.relu(), dim=1, keepdim=True)
    ),
    "{y}c = Less({a}, six) {y}s = Sin({a}) {y}t = Cos({b}) {y} = Where({y}c, {y}s, {y}t)": (
        lambda a, b, p: torch.where(a < float(SIZES["six"]), a.sin(), b.cos())
    ),
    "{y}s = Add({a}, scale) {y}v, {y}i = TopK({y}s, one) {y} = Sub({b}, {y}v)": lambda a, b, p: (
        b - (a + p["scale"]).topk(1)[0]
    ),
    "{y} = LRN<size=3, alpha=2.0>({a})": lambda a, b, p: F.local_response_norm(a, 3, 2),
    HALVED + '{y} = Resize<mode="cubic">({y}p, , twice)': lambda a, b, p: F.interpolate(
        F.max_pool2d(a, 2), scale_factor=2, mode="bicubic"
    ),
    "{y}c = Less(one, two) {y} = If({y}c) <then_branch = t () => (r) {{ r = Conv({a}, w1) }}, "
    "else_branch = e () => (r) {{ r = Neg({a}) }}>": lambda a, b, p: F.conv2d(a, p["w1"]),
    "{y} = MatMul({a}, matrix)": lambda a, b, p: a @ p["matrix"],
    "{y} = Transpose<perm=[0,2,3,1]>({a})": lambda a, b, p: a.permute(0, 2, 3, 1),
    "{y} = Gather<axis=1>({a}, picks)": lambda a, b, p: a[:, SIZES["picks"]],
    "{y}c = Concat<axis=2>({a}, {b}) {y} = Slice({y}c, one, end, two, two)": lambda a, b, p: (
        torch.cat([a, b], 2)[:, :, 1::2]
    ),
    "{y}g = Reshape({a}, groups) {y}t = Transpose<perm=[0,2,1,3,4]>({y}g) "
    "{y} = Reshape({y}t, whole)": lambda a, b, p: (
        a.unflatten(1, (2, 4)).transpose(1, 2).flatten(1, 2)
    ),
}


def random_graph(seed, x):
    """The model, PyTorch's result in float64, and the parameters that this depends on."""
    generator = np.random.default_rng(seed)
    weights = {
        name: random(*shape, seed=seed + i) * np.float32(1.5 / np.prod(shape[1:]) ** 0.5)
        for i, (name, shape) in enumerate(WEIGHTS.items())
    }
    parameters = {
        name: torch.tensor(w, dtype=torch.float64, requires_grad=True)
        for name, w in weights.items()
    }
    values, lines = {"x": x}, []
    # Every piece comes first for some seed, and the last is a sum of two branches.
    texts = [
        list(PIECES)[seed % len(PIECES)],
        *generator.choice(list(PIECES), 6),
        "{y} = Add({a}, {b})",
    ]
    for index, text in enumerate(texts):
        a, b = list(values)[-1], generator.choice(list(values))
        values[f"v{index}"] = PIECES[text](values[a], values[b], parameters)
        lines.append(text.format(y=f"v{index}", a=a, b=b))
    statistics = {"mean": np.zeros(8, "f"), "variance": np.ones(8, "f")}
    signature = "(float[N,8,8,8] x) => (float[N,8,8,8] v7)"
    return (
        parse(signature, "\n".join(lines), opset=21, **weights, **statistics, **SIZES),
        values["v7"],
        parameters,
    )


@pytest.fixture
def gradients(build, tmp_path):
    def compute(model, x, dy, threads, **more):
        onnx.save(model, tmp_path / "model.onnx")
        save_file({"x": x, "dy": dy} | more, tmp_path / "given")
        line = [
            build / "tests/onnx/write_gradients",
            "model.onnx",
            "given",
            "result",
            "trained.safetensors",
        ]
        subprocess.run(
            line, cwd=tmp_path, check=True, env=os.environ | {"OMP_NUM_THREADS": str(threads)}
        )
        return load_file(tmp_path / "result")

    return compute


@pytest.mark.parametrize("seed", range(2 * len(PIECES)))
def test_gradients_are_pytorchs_on_any_number_of_threads(gradients, seed):
    x, dy = (random(3 + seed % 2 * 30, 8, 8, 8, seed=seed + i) for i in (100, 200))
    leaf = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    model, y, parameters = random_graph(seed, leaf)
    y.backward(torch.tensor(dy, dtype=torch.float64))
    wanted = {"y": y.detach(), "dx": leaf.grad} | {
        name: p.grad for name, p in parameters.items() if p.grad is not None
    }
    ours = gradients(model, x, dy, threads=1)
    for name, theirs in wanted.items():
        # A norm cancels the gradient of a bias before it, which leaves the rounding of its terms.
        np.testing.assert_allclose(
            ours[name], theirs, rtol=0, atol=1e-4 * max(theirs.abs().max(), 1), err_msg=name
        )
    shared = gradients(model, x, dy, threads=3)
    assert all(np.array_equal(ours[name], shared[name]) for name in ours)


@pytest.mark.parametrize("axes", [1, 3])
def test_gradients_of_signals_and_volumes(gradients, axes):
    two, three, pads = [2] * axes, [3] * axes, [1] * 2 * axes
    shapes = {"w": (8, 3, *three), "up": (8, 8, *two), "last": (4, 16, *three)}
    shapes |= {"scale": (8,), "shift": (8,)}
    body = f"""a = Conv<pads={pads}>(x, w) n = InstanceNormalization(a, scale, shift) r = Relu(n)
        m = MaxPool<kernel_shape={two}, strides={two}>(r) u = ConvTranspose<strides={two}>(m, up)
        l = LpPool<kernel_shape={two}, strides={two}>(r) big = Resize<mode="linear">(l, , twice)
        b = BatchNormalization(u, scale, shift, mean, variance) c = Concat<axis=1>(b, big)
        v = AveragePool<kernel_shape={three}, pads={pads}, count_include_pad=1>(c)
        y = Conv<strides={two}>(v, last)"""
    weights = {name: random(*shape, seed=i) for i, (name, shape) in enumerate(shapes.items())}
    others = {"mean": np.zeros(8, "f"), "variance": np.ones(8, "f")}
    others["twice"] = np.float32([1, 1, *two])
    x = random(3, 3, *[6, 8, 10][-axes:], seed=9)
    model = parse(f"(float{list(x.shape)} x) => (y)", body, **weights, **others)

    def window(name):
        return getattr(F, f"{name}{axes}d")

    p = {
        name: torch.tensor(value, dtype=torch.float64, requires_grad=True)
        for name, value in (weights | {"dx": x}).items()
    }
    r = F.group_norm(window("conv")(p["dx"], p["w"], padding=1), 8, p["scale"], p["shift"]).relu()
    u = window("conv_transpose")(window("max_pool")(r, 2), p["up"], stride=2)
    b = F.batch_norm(u, None, None, p["scale"], p["shift"], training=True)
    mode = "linear" if axes == 1 else "trilinear"
    big = F.interpolate(window("lp_pool")(r, 2, 2), scale_factor=2, mode=mode)
    y = window("conv")(window("avg_pool")(torch.cat([b, big], 1), 3, 1, 1), p["last"], stride=2)
    y.backward(torch.tensor(dy := random(*y.shape), dtype=torch.float64))
    ours = gradients(model, x, dy, threads=2)
    wanted = {"y": y.detach()} | {name: value.grad for name, value in p.items()}
    assert_match([ours[name] for name in wanted], [t.float().numpy() for t in wanted.values()])


@pytest.mark.parametrize("seed", range(0, len(PIECES), 5))
def test_a_checkpoint_holds_a_graph_with_branches(gradients, run, tmp_path, seed):
    x = random(2, 8, 8, 8)
    model, _, _ = random_graph(seed, torch.tensor(x, dtype=torch.float64))
    gradients(model, x, x, threads=1)
    stored = load_file(tmp_path / "trained.safetensors")
    for tensor in model.graph.initializer:
        if tensor.name in ("mean", "variance"):
            tensor.CopyFrom(onnx.numpy_helper.from_array(stored[tensor.name], tensor.name))
    assert_match(run(tmp_path / "trained.safetensors", {"x": x}), oracle(model, {"x": x}), 1e-4)


def test_an_operator_without_a_gradient_is_refused_only_where_one_must_pass(gradients, capfd):
    x, w = random(2, 8, 8, 8), random(8, 8, 1, 1)
    signature = "(float[N,8,8,8] x) => (float[N,8,1,8] y)"
    before = parse(signature, "p = ReduceProd(x, two) y = Conv(p, w)", opset=21, w=w, **SIZES)
    behind = parse(signature, "c = Conv(x, w) y = ReduceProd(c, two)", opset=21, w=w, **SIZES)
    dy = random(2, 8, 1, 8)
    ours = gradients(before, x, dy, threads=1, no_dx=dy)["w"]
    wanted = np.einsum("noyx,niyx->oi", dy, x.prod(2, keepdims=True))
    np.testing.assert_allclose(ours[..., 0, 0], wanted, rtol=0, atol=1e-5 * abs(wanted).max())
    with pytest.raises(subprocess.CalledProcessError):
        gradients(behind, x, dy, threads=1, no_dx=dy)
    assert "ReduceProd" in capfd.readouterr().err


def narrow_mobilenet():
    row = mobilenetv3.InvertedResidualConfig
    rows = [
        row(16, 3, 16, 16, False, "RE", 1, 1, 1),
        row(16, 5, 72, 24, True, "RE", 2, 1, 1),
        row(24, 5, 120, 24, True, "HS", 1, 1, 1),
    ]
    return models.MobileNetV3(rows, 32, 10, dropout=0)


def narrow_efficientnet():
    rows = [
        efficientnet.MBConvConfig(1, 3, 1, 16, 8, 1),
        efficientnet.MBConvConfig(6, 5, 2, 8, 24, 2),
    ]
    return models.EfficientNet(rows, 0, stochastic_depth_prob=0, num_classes=10)


def narrow_convnext():
    rows = [convnext.CNBlockConfig(16, 24, 1), convnext.CNBlockConfig(24, None, 1)]
    return models.ConvNeXt(rows, layer_scale=0.5, num_classes=10)


def short_resnet():
    whole = models.ResNet(resnet.BasicBlock, [1, 1, 1, 1])
    stem = [whole.conv1, whole.bn1, whole.relu, whole.maxpool]
    head = [whole.avgpool, nn.Flatten(), nn.Linear(128, 10)]
    return nn.Sequential(*stem, whole.layer1, whole.layer2, resnet.Bottleneck(128, 32), *head)


def enlarging_decoder():
    layers = [nn.Conv2d(3, 8, 3, 2, 1), nn.MaxPool2d(3, 2, ceil_mode=True)]
    for mode in ("nearest", "bilinear"):
        layers += [nn.Upsample(scale_factor=2, mode=mode), nn.Conv2d(8, 8, 3, padding=1)]
        layers += [nn.GroupNorm(2, 8), nn.SiLU()]
    return nn.Sequential(*layers)


ARCHITECTURES = {
    "resnet": short_resnet,
    "mobilenet_v3": narrow_mobilenet,
    "efficientnet": narrow_efficientnet,
    "convnext": narrow_convnext,
    "densenet": lambda: models.DenseNet(8, (3, 2), 16, num_classes=10),
    "unet": lambda: UNet(width=8, levels=2),
    "decoder": enlarging_decoder,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_usual_architectures_have_pytorchs_gradients(gradients, tmp_path, name, dynamo):
    torch.manual_seed(0)
    network = ARCHITECTURES[name]().eval()
    # The exporters would merge tensors that are equal.
    for tensor in network.state_dict().values():
        if tensor.ndim in (1, 3):
            tensor += torch.rand_like(tensor) / 4
    x, path = random(4, 3, 32, 32), tmp_path / "exported.onnx"
    unfolded = {"optimize": False} if dynamo else {"do_constant_folding": False}
    torch.onnx.export(network, (torch.tensor(x),), path, dynamo=dynamo, verbose=False, **unfolded)

    y = network.train().double()(leaf := torch.tensor(x, dtype=torch.float64, requires_grad=True))
    y.backward(torch.tensor(dy := random(*y.shape, seed=1), dtype=torch.float64))
    wanted = {name: parameter.grad for name, parameter in network.named_parameters()}
    # A norm cancels the gradient of a bias before it, which leaves the rounding of its terms.
    noise = 1e-5 * max(gradient.abs().max() for gradient in wanted.values())
    ours = gradients(onnx.load(path), x, dy, threads=1)
    for part, theirs in (wanted | {"y": y.detach(), "dx": leaf.grad}).items():
        tolerance = 1e-4 * theirs.abs().max() + (noise if part in wanted else 0)
        np.testing.assert_allclose(ours[part], theirs, rtol=0, atol=tolerance, err_msg=part)
    shared = gradients(onnx.load(path), x, dy, threads=3)
    assert all(np.array_equal(ours[part], shared[part]) for part in ours)
