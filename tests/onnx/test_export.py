"""`transom export`: the checker passes the file, and ONNX Runtime gives the network's results."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import assert_match, oracle, random
from PIL import Image
from safetensors.numpy import save_file

ROOT = Path(__file__).parents[2]
NORM = ("weight", "bias", "running_mean", "running_var")

# Each has its text, the shape of one input, and the shapes of its parameters.
NETWORKS = {
    "classifier": (
        """Conv2d(4, 3, padding=1, padding_mode='circular')
        BatchNorm2d(4)
        ReLU6()
        MaxPool2d(3, 2, ceil_mode=True)
        AvgPool2d(3, 2, 1, ceil_mode=True)
        Dropout()
        Flatten()
        Linear(5)
        LogSoftmax(dim=1)""",
        (3, 12, 14),
        {"0.weight": (4, 3, 3, 3), "0.bias": (4,), "7.weight": (5, 64), "7.bias": (5,)}
        | {f"1.{name}": (4,) for name in NORM},
    ),
    "decoder": (
        """ConvTranspose2d(4, 3, stride=2, padding=1, output_padding=1)
        LeakyReLU(0.2)
        Upsample(scale_factor=2)
        Upsample(size=(23, 37))
        ZeroPad2d((1, 0, 2, 3))
        AvgPool2d(2, divisor_override=3)
        AdaptiveMaxPool2d((7, 5))
        AdaptiveAvgPool2d((3, 5))
        Tanh()""",
        (3, 5, 6),
        {"0.weight": (3, 4, 3, 3), "0.bias": (4,)},
    ),
    "signals": (
        """Conv1d(4, 3, padding=2, dilation=2, padding_mode='reflect')
        BatchNorm1d(4)
        MaxPool1d(3, 2, ceil_mode=True)
        ConvTranspose1d(2, 4, stride=3, output_padding=2, bias=False)
        Upsample(scale_factor=1.5, mode='linear')
        AvgPool1d(3, 2, 1, ceil_mode=True)
        AdaptiveMaxPool1d(5)""",
        (3, 14),
        {"0.weight": (4, 3, 3), "0.bias": (4,), "3.weight": (4, 2, 4)}
        | {f"1.{name}": (4,) for name in NORM},
    ),
    "volumes": (
        """Conv3d(4, (3, 1, 2), padding=(1, 0, 2), padding_mode='replicate', bias=False)
        GroupNorm(2, 4)
        MaxPool3d((2, 3, 2), 2, ceil_mode=True)
        ConvTranspose3d(2, 3, stride=2, output_padding=(0, 1, 0), bias=False)
        Upsample(size=(9, 7, 12), mode='trilinear')
        AvgPool3d(3, 2, (0, 1, 1), ceil_mode=True)
        Upsample(scale_factor=2)
        Upsample(size=(7, 9, 8))
        AdaptiveAvgPool3d((3, 3, 4))""",
        (3, 5, 6, 7),
        {"0.weight": (4, 3, 3, 1, 2), "1.weight": (4,), "1.bias": (4,)}
        | {"3.weight": (4, 2, 3, 3, 3)},
    ),
    "keras signals": (
        """Conv1D(4, 3, padding='causal', dilation_rate=2, use_bias=False)
        BatchNormalization()
        MaxPooling1D(3, 2, padding='same')
        UpSampling1D(2)
        Dense(3, use_bias=False)
        GlobalAveragePooling1D()""",
        (12, 3),
        {"0.weight": (3, 3, 4), "4.weight": (4, 3)} | {f"1.{name}": (4,) for name in NORM},
    ),
    "keras volumes": (
        """Conv3D(4, 2, strides=2, padding='same', use_bias=False)
        GroupNormalization(groups=2, center=False)
        UpSampling3D((1, 2, 3))
        ZeroPadding3D((1, 0, 2))
        AveragePooling3D(3, 2, padding='same')
        Flatten()""",
        (5, 6, 7, 3),
        {"0.weight": (2, 2, 2, 3, 4), "1.weight": (4,)},
    ),
    "groups": ("GroupNorm(2, 6)", (6, 5, 4), {"0.weight": (6,), "0.bias": (6,)}),
    "keras groups": ("GroupNormalization(groups=-1, center=False)", (5, 4, 6), {"0.weight": (6,)}),
    "keras": (
        """Conv2D(4, 4, strides=2, padding='same', activation='relu')
        BatchNormalization()
        DepthwiseConv2D(3, depth_multiplier=2, use_bias=False)
        Conv2DTranspose(2, 3, strides=2, padding='same', use_bias=False)
        Dense(3, activation='softmax')
        AveragePooling2D(3, 2, padding='same')
        Flatten()
        Dense(2, use_bias=False)""",
        (11, 9, 3),
        {
            "0.weight": (4, 4, 3, 4),
            "0.bias": (4,),
            "2.weight": (3, 3, 4, 2),
            "3.weight": (3, 3, 2, 8),
        }
        | {"4.weight": (2, 3), "4.bias": (3,), "7.weight": (36, 2)}
        | {f"1.{name}": (4,) for name in NORM},
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_every_kind_of_layer(command, run, tmp_path, name):
    text, image, shapes = NETWORKS[name]
    (tmp_path / "a.net").write_text(text)
    weights = {
        key: random(*shape, seed=seed) / 2 for seed, (key, shape) in enumerate(shapes.items())
    }
    weights = {key: value + key.endswith("var") for key, value in weights.items()}
    save_file(weights, tmp_path / "a.safetensors")
    shape = "x".join(map(str, (1, *image)))
    command("export", "a.net", "--weights", "a.safetensors", "--shape", shape, "-o", "a.onnx")
    onnx.checker.check_model(tmp_path / "a.onnx", full_check=True)

    inputs = {"input": random(3, *image)}
    expected = oracle(tmp_path / "a.onnx", inputs)
    assert_match(run("a.net", inputs, "--weights", "a.safetensors"), expected)
    assert_match(run("a.onnx", inputs), expected)


def test_a_checkpoint_keeps_its_results_and_its_card(command, run, tmp_path):
    generator = np.random.default_rng(0)
    for index in range(16):
        (folder := tmp_path / "data" / ("dark", "light")[index % 2]).mkdir(
            parents=True, exist_ok=True
        )
        pixels = generator.integers(0, 128, (12, 12, 3), np.uint8) + np.uint8(index % 2 * 127)
        Image.fromarray(pixels).save(folder / f"{index}.png")
    command("train", ROOT / "nets/digits.net", "data", "--out", "run", "--epochs", 1, "--mean", 0.4)
    checkpoint = "run/model.safetensors"
    command("export", checkpoint, "-o", "a.onnx")
    onnx.checker.check_model(tmp_path / "a.onnx", full_check=True)

    inputs = {"input": random(2, 3, 12, 12)}
    assert_match(run(checkpoint, inputs), oracle(tmp_path / "a.onnx", inputs))
    trained, exported = (
        json.loads(command("eval", model, "data", "--json").stdout)
        for model in (checkpoint, "a.onnx")
    )
    assert exported == trained | {"loss": pytest.approx(trained["loss"], rel=1e-4)}
    assert "would overwrite" in command("export", checkpoint, "-o", checkpoint, status=1).stderr
    assert "already" in command("export", "a.onnx", "-o", "b.onnx", status=1).stderr
