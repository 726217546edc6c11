"""Takes the same Adam steps in Transom and in PyTorch: their times, peak memory and losses.

Both start from the same weights and see the same batches, each in a process of its own. PyTorch
has channels_last and its fused Adam. Dropout is off, as the two would draw different masks.
"""

import itertools
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from architectures import UNet, with_random_weights
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

ROOT = Path(__file__).parents[1]
STEPS = 20
BATCHES = 2
CLASSES = 10
# A rate for fine-tuning. With a larger one, rounding alone soon takes two runs of PyTorch apart.
RATE = 1e-5


def from_net_file(name: str, images: torch.Tensor) -> nn.Module:
    names = vars(nn) | {"Conv2d": nn.LazyConv2d, "Linear": nn.LazyLinear}
    lines = (ROOT / "nets" / name).read_text().splitlines()
    model = nn.Sequential(*(eval(line, dict(names)) for line in lines if not line.startswith("#")))
    for layer in model:
        if isinstance(layer, nn.ReLU):
            layer.inplace = True
    model(images)
    return model.to(memory_format=torch.channels_last)


def from_torchvision(name: str) -> nn.Module:
    import torchvision  # Here, so that it counts in the peak memory only of those that need it.

    model: nn.Module = torchvision.models.get_model(name, num_classes=CLASSES)
    return model


def resnet18() -> nn.Module:
    return from_torchvision("resnet18")


def folded_resnet18() -> nn.Module:
    """As exporters leave it: each batch norm has become the bias of the convolution before it."""
    model = with_random_weights(resnet18)
    for parent in list(model.modules()):
        for (first, convolution), (second, norm) in itertools.pairwise(
            list(parent.named_children())
        ):
            if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, first, fuse_conv_bn_eval(convolution, norm))
                setattr(parent, second, nn.Identity())
    return model


@dataclass(frozen=True)
class Case:
    title: str
    make: Callable[[], nn.Module]
    batch: tuple[int, int, int, int]


CASES = {
    "resnet18": Case("ResNet-18", resnet18, (16, 3, 224, 224)),
    "unet": Case("U-Net", UNet, (8, 3, 128, 128)),
    "mobilenet": Case(
        "MobileNet v3 large",
        lambda: from_torchvision("mobilenet_v3_large"),
        (16, 3, 224, 224),
    ),
    "folded": Case("ResNet-18, norms folded", folded_resnet18, (16, 3, 224, 224)),
    "folded96": Case("ResNet-18, norms folded", folded_resnet18, (32, 3, 96, 96)),
    "digits": Case(
        "digits.net", lambda: from_net_file("digits.net", torch.rand(2, 1, 28, 28)), (64, 1, 28, 28)
    ),
    "cifar10": Case(
        "cifar10.net",
        lambda: from_net_file("cifar10.net", torch.rand(2, 3, 32, 32)),
        (64, 3, 32, 32),
    ),
}


def model_of(case: Case) -> nn.Module:
    torch.manual_seed(0)
    model = case.make()
    # The exporter would merge tensors that are equal, as those of fresh batch norms are.
    for tensor in model.state_dict().values():
        if tensor.ndim == 1:
            tensor += torch.rand_like(tensor) * 1e-3
    return model


def export(name: str, folder: Path) -> tuple[Path, Path]:
    """The model and its batches, which are kept for later runs."""
    paths = folder / f"{name}.onnx", folder / f"{name}.safetensors"
    if all(path.exists() for path in paths):
        return paths
    folder.mkdir(parents=True, exist_ok=True)
    case = CASES[name]
    model = model_of(case).eval()
    inputs = torch.rand(BATCHES * case.batch[0], *case.batch[1:]) * 2 - 1
    with torch.no_grad():
        output = model(inputs[:1])
        targets = (
            torch.randint(CLASSES, (len(inputs),))
            if output.ndim == 2
            else (torch.rand(len(inputs), *output.shape[1:]) > 0.5).float()
        )
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            (inputs[:1],),
            paths[0],
            dynamo=False,
            training=torch.onnx.TrainingMode.PRESERVE,
            do_constant_folding=False,
            input_names=["input"],
            dynamic_axes={"input": {0: "batch"}},
        )
    save_file({"inputs": inputs, "targets": targets, "count": torch.tensor([BATCHES])}, paths[1])
    return paths


def step_in_pytorch(name: str, batches: Path, steps: int) -> None:
    """Prints what bench/workloads/steps.cpp does."""
    model = model_of(CASES[name]).train().to(memory_format=torch.channels_last)
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.eval()
    data = load_file(batches)
    pairs = zip(data["inputs"].chunk(BATCHES), data["targets"].chunk(BATCHES), strict=True)
    optimizer = torch.optim.Adam(model.parameters(), RATE, fused=True)
    for inputs, targets in itertools.islice(itertools.cycle(pairs), steps):
        measure = nn.functional.cross_entropy if targets.ndim == 1 else nn.functional.mse_loss
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = measure(model(inputs.contiguous(memory_format=torch.channels_last)), targets)
        loss.backward()
        optimizer.step()
        print(loss.item(), time.perf_counter() - start)


Measure = Callable[[list[str | Path]], tuple[str, float]]


def compare(name: str, program: Path, measured: Measure) -> list[str]:
    model, batches = export(name, ROOT / "build/training")
    lines: list[list[str | Path]] = [
        [program, model, batches, str(STEPS), str(RATE)],
        [sys.executable, __file__, name, batches, str(STEPS)],
    ]
    losses, seconds, peaks = [], [], []
    for line in lines:
        text, peak = measured(line)
        rows = [[float(number) for number in row.split()] for row in text.splitlines()]
        losses.append([row[0] for row in rows])
        seconds.append(statistics.median(row[1] for row in rows[1:]))
        peaks.append(peak)
    gap = max(abs(ours / theirs - 1) for ours, theirs in zip(*losses, strict=True))
    return [
        CASES[name].title,
        "x".join(map(str, CASES[name].batch)),
        *(f"{time * 1000:.1f} ms" for time in seconds),
        f"{seconds[1] / seconds[0]:.2f}x",
        f"{peaks[0]:.0f} of {peaks[1]:.0f} MiB, {peaks[0] / peaks[1]:.0%}",
        f"{losses[1][0]:.3f} to {losses[1][-1]:.3f}",
        f"{gap:.0e}",
    ]


if __name__ == "__main__":
    step_in_pytorch(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
