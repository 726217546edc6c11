"""What `print(model)` and `state_dict()` give must run to the model's own result."""

import json
from collections import OrderedDict

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn

MODELS = {
    "classifier": lambda: nn.Sequential(
        nn.Conv2d(3, 16, 5, padding="same"),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 24, 3, padding=1, padding_mode="reflect", bias=False),
        nn.BatchNorm2d(24),
        nn.LeakyReLU(0.1),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.Dropout2d(),
        nn.Flatten(),
        nn.LazyLinear(20),
        nn.BatchNorm1d(20, affine=False),
        nn.ReLU(),
        nn.Dropout(0.3),
        nn.Linear(20, 7),
        nn.LogSoftmax(dim=1),
    ),
    "autoencoder": lambda: nn.Sequential(
        nn.ZeroPad2d((1, 0, 2, 1)),
        nn.Conv2d(3, 6, (3, 2), stride=2, groups=3),
        nn.Tanh(),
        nn.AvgPool2d(2, 1, 1),
        nn.ConvTranspose2d(6, 4, 3, 2, 1, output_padding=1),
        nn.ReLU6(),
        nn.MaxPool2d(2),
        nn.Upsample(scale_factor=(2, 1.5)),
        nn.Softmax(dim=1),
        nn.UpsamplingNearest2d(size=(31, 17)),
        nn.Linear(17, 5),
        nn.Softmax(dim=2),
        nn.Sigmoid(),
    ),
    "normalised": lambda: nn.Sequential(
        nn.GroupNorm(3, 3),
        nn.Conv2d(3, 20, 3),
        nn.GroupNorm(4, 20, eps=0.01),
        nn.ReLU(),
        nn.Flatten(2),
        nn.GroupNorm(1, 20, affine=False),
    ),
    "named": lambda: nn.Sequential(
        OrderedDict(
            features=nn.Sequential(nn.Conv2d(3, 8, 3, dilation=2), nn.Identity()),
            pool=nn.AdaptiveAvgPool2d((2, 3)),
            head=nn.Sequential(nn.Flatten(2), nn.Linear(6, 4), nn.BatchNorm1d(8), nn.Flatten()),
        )
    ),
}


@pytest.fixture(params=MODELS)
def trained(request, tmp_path):
    """The model and its input, both also saved. Its statistics are not the initial ones."""
    torch.manual_seed(0)
    model = MODELS[request.param]()
    x = torch.randn(4, 3, 18, 21)
    model(3 * x + 1)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    (tmp_path / "model.net").write_text(f"{model}\n")
    np.save(tmp_path / "x.npy", x)
    return model.eval().requires_grad_(False), x


@pytest.mark.parametrize("weights", ["w.safetensors", "w.npz"])
def test_a_printed_sequential_runs_with_its_state_dict(command, tmp_path, trained, weights):
    model, x = trained
    save_file(model.state_dict(), tmp_path / "w.safetensors")
    np.savez(tmp_path / "w.npz", **model.state_dict())
    command("run", "model.net", "x.npy", "--weights", weights, "-o", "y.npy")
    expected = model(x).numpy()
    result = np.load(tmp_path / "y.npy")
    assert result.shape == expected.shape
    np.testing.assert_allclose(result, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


def test_explain_gives_each_layers_shape_and_parameters(command, trained):
    model, x = trained
    figures = json.loads(command("explain", "model.net", "x.npy", "--json").stdout)
    for row in figures["layers"]:
        layer = model.get_submodule(row["name"])
        x = layer(x)
        assert row["output_shape"] == list(x.shape)
        assert row["parameters"] == sum(p.numel() for p in layer.parameters())
    assert figures["parameters"] == sum(p.numel() for p in model.parameters())


def test_a_keras_network_takes_keras_weights_and_flattens_channels_last(command, tmp_path):
    (tmp_path / "model.net").write_text(
        "model = keras.Sequential([\n"
        "    keras.Input(shape=(8, 8, 3)),\n"
        "    layers.Conv2D(4, 3, activation='relu'),\n"
        "    layers.BatchNormalization(),\n"
        "    layers.MaxPooling2D(),\n"
        "    layers.Flatten(),\n"
        "    layers.Dense(5, activation='softmax'),\n"
        "])\n"
    )
    torch.manual_seed(0)
    shapes = [(3, 3, 3, 4), 4, 4, 4, 4, 4, (36, 5), 5]
    weights = [torch.rand(shape) - 0.3 for shape in shapes]
    kernel, bias, gamma, beta, mean, variance, dense, dense_bias = weights
    variance += 1
    x = torch.randn(2, 8, 8, 3)
    np.save(tmp_path / "x.npy", x)
    np.savez(tmp_path / "w.npz", *weights)
    command("run", "model.net", "x.npy", "--weights", "w.npz", "-o", "y.npy")
    y = F.conv2d(x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), bias).relu()
    y = F.max_pool2d(F.batch_norm(y, mean, variance, gamma, beta, eps=1e-3), 2)
    y = (y.permute(0, 2, 3, 1).flatten(1) @ dense + dense_bias).softmax(1)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), y, rtol=0, atol=1e-5)
