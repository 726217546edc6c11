"""Whole networks: the usual architectures with random weights, and public trained ones."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from graphs import assert_match, oracle, parse, random
from PIL import Image
from torch import nn
from torchvision import models, transforms

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "bench"))
from architectures import UNet, with_random_weights  # noqa: E402
from zoo.speech import hifi_gan, wav2vec2_features  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")


def narrow_vgg():
    features = models.vgg.make_layers(
        [8, 8, "M", 16, 16, "M", 32, 32, 32, "M", 32, "M", 32, "M"], True
    )
    head = [nn.Flatten(), nn.Linear(32 * 3 * 3, 64), nn.ReLU(), nn.Dropout(), nn.Linear(64, 10)]
    return nn.Sequential(features, *head)


class Segmenter(nn.Module):
    """Pads and resizes to sizes that it computes from its input's, as U-Nets for any size do."""

    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.InstanceNorm2d(8), nn.PReLU(8))
        self.up = nn.Sequential(nn.Conv2d(8, 16, 1), nn.PixelShuffle(2), nn.SiLU())

    def forward(self, x):
        small = self.down(x)
        y = self.up(small)
        rows, columns = x.shape[2] - y.shape[2], x.shape[3] - y.shape[3]
        y = nn.functional.pad(
            y, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2]
        )
        resized = nn.functional.interpolate(small, x.shape[2:], mode="bilinear")
        return torch.cat([x, y, resized], 1).softmax(1), small.mean([2, 3])


# With a second size where the network takes any.
NETWORKS = {
    "vgg": (narrow_vgg, 17, (96, 96)),
    "mobilenet_v2": (partial(models.mobilenet_v2, width_mult=0.5), 10, (65, 80)),
    "mobilenet_v3": (models.mobilenet_v3_small, 17, (65, 80)),
    "shufflenet": (models.shufflenet_v2_x0_5, 13, (65, 80)),
    "unet": (partial(UNet, width=8, levels=3), 17, (40, 56)),
    "segmenter": (Segmenter, 13, (30, 43)),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_pytorch_exports_match(run, tmp_path, name):
    make, opset, other_size = NETWORKS[name]
    torch.onnx.export(
        with_random_weights(make),
        (torch.zeros(1, 3, 96, 96),),
        path := tmp_path / "model.onnx",
        input_names=["x"],
        dynamic_axes={"x": {0: "batch", 2: "height", 3: "width"}},
        opset_version=opset,
        do_constant_folding=False,
        dynamo=False,
    )
    for shape in ((1, 3, 96, 96), (3, 3, *other_size)):
        inputs = {"x": random(*shape)}
        assert_match(run(path, inputs), oracle(path, inputs), 1e-4)


class VolumeSegmenter(nn.Module):
    def __init__(self):
        super().__init__()

        def block(inputs, stride):
            convolution = nn.Conv3d(inputs, 16, 3, stride, 1)
            return nn.Sequential(convolution, nn.InstanceNorm3d(16, affine=True), nn.LeakyReLU())

        self.first, self.last = block(2, 1), nn.Sequential(block(48, 1), nn.Conv3d(16, 3, 1))
        self.down = nn.Sequential(block(16, 2), nn.GroupNorm(4, 16))
        self.learned = nn.Sequential(nn.ConvTranspose3d(16, 16, 2, 2), nn.BatchNorm3d(16))
        self.smooth = nn.Upsample(scale_factor=2, mode="trilinear")

    def forward(self, x):
        small = self.down(skip := self.first(x))
        return self.last(torch.cat([self.learned(small), self.smooth(small), skip], 1))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (VolumeSegmenter, (2, 2, 8, 10, 12)),
        (partial(hifi_gan, 8, 32), (2, 8, 3)),
        (partial(wav2vec2_features, 32), (2, 1, 2000)),
    ],
    ids=["unet3d", "hifigan", "wav2vec2"],
)
def test_signals_and_volumes_match_and_are_never_copied(command, run, tmp_path, make, shape):
    torch.manual_seed(0)
    inputs, path = {"x": random(*shape)}, tmp_path / "model.onnx"
    torch.onnx.export(make().eval(), (torch.zeros(shape),), path, input_names=["x"], dynamo=False)
    assert_match(run(path, inputs), oracle(path, inputs), 1e-4)
    kernels = command("bench", path, "in0.npy", "--seconds", 0.001).stdout
    assert "copy" not in kernels and "reorder" not in kernels


def test_a_keras_export_matches(run):
    path = Path(__file__).with_name("keras.onnx")
    inputs = {onnx.load(path).graph.input[0].name: random(2, 20, 20, 3)}
    assert_match(run(path, inputs), oracle(path, inputs))


@pytest.mark.parametrize("name", ["keras-mnist", "cifar-base-kw"])
def test_public_models_give_their_recorded_outputs(run, public_data, name):
    folder = public_data / "onnx" / name
    outputs = run(folder / "model.onnx", {"x": np.load(folder / "ort_input.npy")})
    assert_match(outputs, [np.load(folder / "ort_output.npy")])


@pytest.mark.parametrize("index", range(3))
def test_the_model_zoos_mnist(run, public_data, index):
    folder = public_data / "onnx/mnist-8"
    x, expected = (
        onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"test_data_set_{index}/{name}_0.pb"))
        for name in ("input", "output")
    )
    assert_match(run(folder / "model.onnx", {"x": x}), [expected])


def test_eval_takes_a_model_with_its_channels_last(command, public_data):
    model = public_data / "onnx/keras-mnist/model.onnx"
    assert (
        json.loads(command("eval", model, public_data / "mnist", "--json").stdout)["accuracy"]
        > 0.97
    )


def test_imagenet_preprocessing_is_torchvisions(command, tmp_path):
    rows, columns = np.mgrid[:301, :467]
    waves = [np.sin(rows / 9), np.cos(columns / 14), np.sin((rows + columns) / 30)]
    picture = Image.fromarray(np.uint8(127 + 127 * np.stack(waves, -1)))
    picture.save(tmp_path / "a.png")
    onnx.save(
        parse("(float[N,3,H,W] x) => (float[N,3,H,W] y)", "y = Identity(x)"), tmp_path / "a.onnx"
    )
    command("run", "a.onnx", "a.png", "--preprocess", "imagenet", "-o", "out.npy")
    expected = transforms.functional.normalize(
        transforms.functional.to_tensor(
            transforms.CenterCrop(224)(transforms.Resize(256)(picture))
        ),
        [0.485, 0.456, 0.406],
        [0.229, 0.224, 0.225],
    )
    # Pillow rounds its weights, which may move a pixel by one step of its 8 bits.
    np.testing.assert_allclose(np.load(tmp_path / "out.npy")[0], expected, atol=1.01 / 255 / 0.224)


@pytest.mark.skipif("TRANSOM_TEST_DOWNLOADS" not in os.environ, reason="downloads 150 MB")
@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet50.a1_in1k"])
def test_timms_resnets_match_and_recognise_a_cat(command, run, public_data, tmp_path, name):
    script = [sys.executable, ROOT / "scripts/export-resnet", name, "net.onnx", "--labels", "names"]
    subprocess.run(script, cwd=tmp_path, check=True)
    inputs = {"image": 2 * random(2, 3, 224, 224)}
    assert_match(run("net.onnx", inputs), oracle(tmp_path / "net.onnx", inputs), 1e-4)
    cat = public_data / "images/photos/chelsea.png"
    done = command("run", "net.onnx", cat, "--preprocess", "imagenet", "--labels", "names")
    assert done.stdout.splitlines()[0].endswith(("tabby", " cat"))
