"""Fine-tunes timm's pretrained ResNet-18 on CIFAR-10 with the default settings, beside PyTorch.

PyTorch gets the same pictures, batch and rates, with channels_last and its fused Adam. Its batch
norms keep their stored statistics, as in the export that has folded them away; it learns less well
with each batch's own. Its pictures are prepared once, before the clock starts; Transom's times
include preparing them in each epoch.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import timm
import torch
from torch.nn import functional

ROOT = Path(__file__).parents[1]
MODEL = "resnet18.a1_in1k"
IMAGES, SIZE, EPOCHS, BATCH = 2000, 96, 3, 32
# A label, and then the pixels of 3x32x32.
RECORD = 3073


def read_records(path: Path, count: int = -1) -> np.ndarray:
    return np.fromfile(path, np.uint8).reshape(-1, RECORD)[: None if count < 0 else count]


def prepared(records: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    """As `--preprocess imagenet` does it."""
    pixels = torch.tensor(records[:, 1:]).reshape(-1, 3, 32, 32) / 255
    side = round(SIZE / 0.875)
    middle = slice((side - SIZE) // 2, (side + SIZE) // 2)
    images = functional.interpolate(pixels, side, mode="bilinear")[..., middle, middle]
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    images = ((images - mean) / deviation).contiguous(memory_format=torch.channels_last)
    return images, torch.tensor(records[:, 0], dtype=torch.int64)


def in_pytorch(train: np.ndarray, test: np.ndarray) -> tuple[float, float]:
    """The test accuracy in percent, and the seconds of all epochs."""
    torch.manual_seed(0)
    model = timm.create_model(MODEL, pretrained=True, num_classes=10)
    model = model.to(memory_format=torch.channels_last).eval()
    body = [weight for name, weight in model.named_parameters() if not name.startswith("fc.")]
    groups = [{"params": model.fc.parameters(), "lr": 3e-3}, {"params": body, "lr": 3e-5}]
    optimizer = torch.optim.Adam(groups, fused=True)
    images, labels = prepared(train)
    start = time.perf_counter()
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(labels)).split(BATCH):
            optimizer.zero_grad()
            functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    seconds = time.perf_counter() - start
    images, labels = prepared(test)
    with torch.no_grad():
        guesses = torch.cat([model(part).argmax(1) for part in images.split(BATCH)])
    return 100 * float((guesses == labels).float().mean()), seconds


def in_transom(train: np.ndarray, test: np.ndarray, command: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "data").mkdir()
        train.tofile(folder / "data/data_batch_1.bin")
        test.tofile(folder / "data/test_batch.bin")
        export = [sys.executable, ROOT / "scripts/export-resnet", MODEL, folder / "model.onnx"]
        subprocess.run(export, check=True, stdout=subprocess.DEVNULL)
        flags = f"--out run --preprocess imagenet --resize {SIZE} --epochs {EPOCHS}"
        line = [str(command), "train", "model.onnx", "data", *flags.split()]
        said = subprocess.run(
            line, cwd=folder, check=True, text=True, stdout=subprocess.PIPE
        ).stdout
    (accuracy,) = re.findall(r"test: .* accuracy ([\d.]+)%", said)
    return float(accuracy), sum(map(float, re.findall(r"\(([\d.]+) s\)", said)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transom", type=Path, default=ROOT / "build/release/transom")
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("TRANSOM_TEST_DATA"),
        help="a folder with CIFAR-10's binary version somewhere below it [TRANSOM_TEST_DATA]",
    )
    options, _ = parser.parse_known_args()
    first = next(options.data.rglob("data_batch_1.bin"), None) if options.data else None
    if first is None:
        print("Skipped: name a folder with CIFAR-10's data_batch_1.bin as --data.")
        return
    train, test = read_records(first, IMAGES), read_records(first.with_name("test_batch.bin"))
    print(f"{len(train)} pictures at {SIZE}x{SIZE}, {EPOCHS} epochs; tested on {len(test)}\n")
    print("| | test accuracy | seconds of training |\n|---|---|---|")
    accuracy, seconds = in_transom(train, test, options.transom.resolve())
    print(f"| Transom | {accuracy:.1f}% | {seconds:.1f} |", flush=True)
    accuracy, seconds = in_pytorch(train, test)
    print(f"| PyTorch | {accuracy:.1f}% | {seconds:.1f} |")


if __name__ == "__main__":
    main()
