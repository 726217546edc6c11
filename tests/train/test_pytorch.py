"""Training, step for step beside PyTorch's autograd and optimisers, and checkpoints both ways."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.nn import functional

HERE = Path(__file__).parent
NETS = HERE.parents[1] / "nets"
LAZY = {"Conv2d": nn.LazyConv2d, "ConvTranspose2d": nn.LazyConvTranspose2d, "Linear": nn.LazyLinear}


def sequential(text, example):
    lines = [line for line in text.splitlines() if line and not line.startswith("#")]
    torch.manual_seed(0)
    model = nn.Sequential(*(eval(line, vars(nn) | LAZY) for line in lines))
    model.eval()(example)
    return model.train()


def as_input(images):
    return torch.tensor(images).permute(0, 3, 1, 2) / 255


def shipped(name):
    lines = (NETS / name).read_text().splitlines()
    return "\n".join("Identity()" if line.startswith("Dropout") else line for line in lines)


@pytest.fixture
def train(command, tmp_path):
    """Trains from a PyTorch model's weights, and returns the state dict and the steps' losses."""

    def run(text, model, *flags):
        (tmp_path / "a.net").write_text(text)
        save_file(model.state_dict(), tmp_path / "start.safetensors")
        command(
            "train", "a.net", "data.npz", "--out", "run", "--weights", "start.safetensors", *flags
        )
        events = EventAccumulator(str(tmp_path / "run/logs")).Reload()
        losses = [event.value for event in events.Scalars("batch/loss")]
        return load_file(tmp_path / "run/model.safetensors"), losses

    return run


def follow(model, optimizer, batches, loss_of=functional.cross_entropy, after_step=lambda: None):
    losses = []
    for images, targets in batches:
        optimizer.zero_grad()
        loss = loss_of(model(images), targets)
        loss.backward()
        optimizer.step()
        after_step()
        losses.append(loss.item())
    return losses


def assert_same_moves(start, ours, model):
    """Compares how far each tensor moved, beside which its starting values would hide any fault."""
    assert ours.keys() == model.state_dict().keys()
    for name, theirs in model.state_dict().items():
        moved = (theirs - start[name]).abs().max().item()
        torch.testing.assert_close(ours[name], theirs, rtol=0, atol=1e-3 * moved + 1e-6, msg=name)


def copied(model):
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


LAYERS = [
    "Conv2d(32, 5, padding='same')\nReLU()\nMaxPool2d(2)\nConv2d(24, 5, padding=2)\nReLU()\n"
    "MaxPool2d(2)",
    "Conv2d(16, 3, bias=False)\nBatchNorm2d(16, momentum=0.3)\nReLU()\nConv2d(16, 3, padding=1)\n"
    "MaxPool2d(2)\nReLU()\nBatchNorm2d(16, momentum=None, affine=False)",
    "Conv2d(6, 4, padding='same', padding_mode='circular')\nLeakyReLU(0.1)\n"
    "Conv2d(6, 3, groups=6, dilation=2)\nReLU6()\nMaxPool2d(3, 2, 1, ceil_mode=True)",
    "Conv2d(8, 3, stride=2)\nTanh()\nConvTranspose2d(4, 3, stride=2, groups=2)\nSigmoid()\n"
    "AvgPool2d(3, 2, 1, count_include_pad=False)",
    # Upsampling makes ties, and the windows after it overlap.
    "Conv2d(4, 1)\nUpsample(scale_factor=2)\nMaxPool2d(3, 1)\nZeroPad2d((0, 1, 2, 0))\n"
    "AdaptiveMaxPool2d(5)\nAdaptiveAvgPool2d((3, 2))",
    "Linear(5)\nSoftmax(dim=1)\nFlatten()\nLinear(20, bias=False)\nBatchNorm1d(20)\nReLU()\n"
    "LogSoftmax(dim=1)",
    "Conv2d(12, 3, bias=False)\nGroupNorm(3, 12)\nReLU()\nConv2d(4, 3)\n"
    "GroupNorm(1, 4, eps=0.1, affine=False)",
]


@pytest.mark.parametrize("layers", LAYERS, ids=range(len(LAYERS)))
def test_every_layer_moves_as_in_pytorch(layers, make_data, train):
    images, labels = make_data(20, 13, 14, channels=3)
    text = layers + "\nFlatten()\nLinear(3)"
    model = sequential(text, as_input(images))
    start = copied(model)
    ours, losses = train(text, model, "--optimizer", "sgd", "--lr", 0.002, "--epochs", 3)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.002, momentum=0.9)
    expected = follow(model, optimizer, [(as_input(images), torch.tensor(labels))] * 3)
    assert losses == pytest.approx(expected, abs=1e-5)
    assert_same_moves(start, ours, model)


OPTIMIZERS = {
    "--optimizer sgd --momentum 0.5 --weight-decay 0.1": lambda p: torch.optim.SGD(
        p, 0.01, momentum=0.5, weight_decay=0.1
    ),
    "--weight-decay 0.1 --lr 0.01": lambda p: torch.optim.Adam(p, 0.01, weight_decay=0.1),
    "--optimizer adamw": torch.optim.AdamW,
    "--optimizer adamw --weight-decay 5 --schedule cosine": lambda p: torch.optim.AdamW(
        p, weight_decay=5
    ),
    "--step-size 2 --schedule step --gamma 0.3": torch.optim.Adam,
    "--optimizer sgd --l1 0.01 --l2 0.1 --loss mse": lambda p: torch.optim.SGD(p, 0.01, 0.9),
}


@pytest.mark.parametrize("flags", OPTIMIZERS)
def test_optimizers_schedules_and_penalties(flags, make_data, train):
    images, labels = make_data(20)
    text = "Conv2d(4, 3)\nTanh()\nFlatten()\nLinear(3)"
    model = sequential(text, as_input(images))
    start = copied(model)
    ours, _ = train(text, model, "--epochs", 6, *flags.split())

    def penalised(scores, targets):
        error = functional.mse_loss(scores, functional.one_hot(targets).float())
        weights = [model[0].weight, model[3].weight]
        return error + sum(0.01 * w.abs().sum() + 0.1 * w.square().sum() for w in weights)

    optimizer = OPTIMIZERS[flags](model.parameters())
    schedules = torch.optim.lr_scheduler
    if "cosine" in flags:
        schedule = schedules.CosineAnnealingLR(optimizer, 6)
    else:
        schedule = schedules.StepLR(optimizer, 2, 0.3 if "gamma" in flags else 1)
    loss_of = penalised if "--l1" in flags else functional.cross_entropy
    follow(model, optimizer, [(as_input(images), torch.tensor(labels))] * 6, loss_of, schedule.step)
    assert_same_moves(start, ours, model)


def test_restarts_follow_pytorchs(make_data, command, tmp_path):
    make_data(20)
    (tmp_path / "a.net").write_text("Flatten()\nLinear(3)")
    flags = "--out run --epochs 2 --batch-size 4 --schedule restarts"
    command("train", "a.net", "data.npz", *flags.split())
    optimizer = torch.optim.Adam(nn.Linear(1, 1).parameters())
    schedule = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 5)
    rates = EventAccumulator(str(tmp_path / "run/logs")).Reload().Scalars("batch/learning_rate")
    assert len(rates) == 10
    for rate in rates:
        assert rate.value == pytest.approx(schedule.get_last_lr()[0], rel=1e-6)
        optimizer.step()
        schedule.step()


def test_twenty_steps_of_the_digits_network(make_data, train, command, tmp_path):
    images, labels = make_data(20 * 64, 28, 28, classes=10)
    text = shipped("digits.net")
    model = sequential(text, as_input(images[:2]))
    _, losses = train(text, model, "--epochs", 1)

    command("run", "nn.Identity()", "data.npz", "--split", "train", "--shuffle", "-o", "order.npy")
    shuffled = torch.tensor(np.load(tmp_path / "order.npy"))
    label_of = {x.numpy().tobytes(): y for x, y in zip(as_input(images), labels, strict=True)}
    targets = torch.tensor([label_of[x.numpy().tobytes()] for x in shuffled])
    batches = zip(shuffled.split(64), targets.split(64), strict=True)
    expected = follow(model, torch.optim.Adam(model.parameters()), batches)
    assert losses == pytest.approx(expected, abs=1e-3)


def test_the_autoencoder_follows_pytorch(make_data, train):
    inputs = as_input(make_data(16, 28, 28)[0])
    model = sequential(shipped("autoencoder.net"), inputs)
    _, losses = train(shipped("autoencoder.net"), model, "--epochs", 10)
    optimizer = torch.optim.Adam(model.parameters())
    expected = follow(model, optimizer, [(inputs, inputs)] * 10, functional.mse_loss)
    assert losses == pytest.approx(expected, rel=1e-3)


def test_pytorch_loads_a_checkpoint_and_gives_the_same_outputs(make_data, command, tmp_path):
    images, labels = make_data(48, 32, 32, channels=3)
    flags = ["--epochs", 2, "--batch-size", 16, "--mean", "0.3,0.4,0.5", "--std", 0.25]
    command("train", NETS / "cifar10.net", "data.npz", "--out", "run", *flags)
    inputs = (as_input(images) - torch.tensor([0.3, 0.4, 0.5]).view(3, 1, 1)) / 0.25
    model = sequential((NETS / "cifar10.net").read_text(), inputs).eval()
    model.load_state_dict(load_file(tmp_path / "run/model.safetensors"))
    expected = model(inputs).detach()

    command("run", "run/model.safetensors", "data.npz", "--split", "train", "-o", "scores.npy")
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), expected, atol=1e-4)
    text = command("eval", "run/model.safetensors", "data.npz", "--split", "train", "--json").stdout
    result = json.loads(text)
    # The data has three classes, so the other seven outputs are spare.
    confusion = np.zeros((3, 3), int)
    np.add.at(confusion, (labels, expected[:, :3].argmax(1)), 1)
    assert result["confusion"] == confusion.tolist()
    assert result["accuracy"] == pytest.approx(np.trace(confusion) / 48)
    loss = functional.cross_entropy(expected, torch.tensor(labels))
    assert result["loss"] == pytest.approx(loss.item(), abs=1e-4)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_is_refused_with_the_line_that_converts_it(zipped, make_data, command, tmp_path):
    make_data(4)
    state = nn.Linear(2, 2).state_dict()
    torch.save(state, tmp_path / "model.pt", _use_new_zipfile_serialization=zipped)
    assert "transom.load(torch.load(" in command("eval", "model.pt", "data.npz", status=1).stderr
    done = command("eval", NETS / "digits.net", "data.npz", "--weights", "model.pt", status=1)
    assert "safetensors.torch.save_file(torch.load(" in done.stderr


def test_the_kept_checkpoint_gives_what_the_cpp_test_expects():
    ramp = torch.arange(24).view(1, 1, 4, 6) / 8 - 1
    model = sequential(
        "Conv2d(2, 3, padding=1)\nBatchNorm2d(2)\nReLU()\nMaxPool2d(2)\nFlatten()\nLinear(2)", ramp
    )
    model.load_state_dict(load_file(HERE / "version1.safetensors"))
    assert model.eval()(ramp)[0].tolist() == pytest.approx([-1.961173, 1.433498], abs=1e-5)


def cross_entropy_with_dice(logits, masks):
    counted = masks != 255
    if logits.shape[1] == 1:
        scores = logits[:, 0][counted]
        entropy = functional.binary_cross_entropy_with_logits(scores, masks[counted].float())
        guessed = torch.stack([1 - scores.sigmoid(), scores.sigmoid()], 1)
    else:
        entropy = functional.cross_entropy(logits, masks, ignore_index=255)
        guessed = logits.softmax(1).permute(0, 2, 3, 1)[counted]
    truth = functional.one_hot(masks[counted], guessed.shape[1])
    dice = 2 * (guessed * truth).sum(0) / (guessed + truth).sum(0)
    return entropy + (1 - dice)[truth.sum(0) > 0].mean()


@pytest.mark.parametrize(
    ("channels", "ending", "stride"),
    [(4, "Identity()", 1), (4, "Softmax(1)", 1), (1, "Sigmoid()", 1), (4, "Identity()", 2)],
)
def test_segmentation_follows_pytorch(channels, ending, stride, command, tmp_path):
    random = np.random.default_rng(0)
    images = random.integers(0, 256, (4, 40, 36, 3), np.uint8)
    # Of four classes, one occurs nowhere.
    masks = random.choice([0, 0, 1, 255] + [3] * (channels > 1), images.shape[:3]).astype(np.uint8)
    for folder, pictures in {"images": images, "masks": masks}.items():
        (tmp_path / "data" / folder).mkdir(parents=True)
        for index, picture in enumerate(pictures):
            Image.fromarray(picture).save(tmp_path / "data" / folder / f"{index}.png")
    text = f"Conv2d({channels}, 3, stride={stride}, padding=1)"
    model = sequential(text, as_input(images))
    start = {name: value.clone() for name, value in model.state_dict().items()}
    save_file(start, tmp_path / "start.safetensors")
    flags = ["--weights", "start.safetensors", "--optimizer", "sgd", "--lr", 0.5, "--epochs", 3]
    command("train", f"{text}; {ending}", "data", "--out", "run", *flags)
    targets = functional.interpolate(
        torch.tensor(masks)[:, None], scale_factor=1 / stride, mode="nearest-exact"
    )
    optimizer = torch.optim.SGD(model.parameters(), 0.5, momentum=0.9)
    batches = [(as_input(images), targets[:, 0].long())] * 3
    expected = follow(model, optimizer, batches, cross_entropy_with_dice)
    events = EventAccumulator(str(tmp_path / "run/logs")).Reload()
    losses = [event.value for event in events.Scalars("batch/loss")]
    assert losses == pytest.approx(expected, rel=1e-5)
    assert_same_moves(start, load_file(tmp_path / "run/model.safetensors"), model)
    assert {"images/input", "images/output", "images/target"} <= set(events.Tags()["images"])
