"""Times training beside PyTorch at its best: single steps, and epochs of the shipped networks.

training_steps.py describes the steps. In an epoch, both sides shuffle, convert the pixels, and take
Adam steps on batches of 64. PyTorch has channels_last, its fused Adam and all images in one tensor,
so that no DataLoader slows it. By default a part of each epoch is timed, and the epoch's time is
worked out from it.
"""

import argparse
import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import training_steps
from torch import nn

ROOT = Path(__file__).parents[1]
FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
BATCH = 64


@dataclass(frozen=True)
class Case:
    net: str
    epoch_images: int
    timed_steps: int


CASES = [Case("digits.net", 60_000, 200), Case("cifar10.net", 50_000, 60)]


def read_idx(path: Path, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def fashion_mnist(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    images = read_idx(folder / "train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1)
    return images, read_idx(folder / "train-labels-idx1-ubyte.gz", 8)


def data_for(case: Case, folder: Path, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For the CIFAR-10 network, tinted and padded Fashion-MNIST, which needs no download."""
    images, labels = (part[:count] for part in fashion_mnist(folder))
    if case.net == "cifar10.net":
        tints = np.random.default_rng(0).integers(128, 256, (count, 1, 1, 3), np.uint16)
        padded = np.pad(images, ((0, 0), (2, 2), (2, 2), (0, 0)))
        images = (padded * tints >> 8).astype(np.uint8)
    return images, labels


def train_in_pytorch(net: str, images: np.ndarray, labels: np.ndarray, steps: int) -> float:
    """Returns the seconds a step, after a few that let oneDNN make its kernels."""
    pixels = torch.tensor(images)
    classes = torch.tensor(labels, dtype=torch.int64)
    model = training_steps.from_net_file(net, pixels[:2].permute(0, 3, 1, 2) / 255)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def run(batches: tuple[torch.Tensor, ...]) -> float:
        start = time.perf_counter()
        for batch in batches:
            scores = model(pixels[batch].permute(0, 3, 1, 2) / 255)
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores, classes[batch]).backward()
            optimizer.step()
        return (time.perf_counter() - start) / len(batches)

    batches = torch.randperm(len(pixels)).split(BATCH)
    run(batches[:5])
    return run(batches[:steps])


def measured(line: list[str | Path]) -> tuple[str, float]:
    """A program's output, and its peak resident memory in MiB."""
    timed = ["/usr/bin/time", "--format=%M", *line]
    done = subprocess.run(timed, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stdout, int(done.stderr.split()[-1]) / 1024


def compare(case: Case, options: argparse.Namespace, scratch: Path) -> list[str]:
    epoch_steps = -(-case.epoch_images // BATCH)
    steps = epoch_steps if options.whole else case.timed_steps
    count = min(steps * BATCH, case.epoch_images)
    data = options.data
    if case.net != "digits.net":
        data = scratch / "images.npz"
        images, labels = data_for(case, options.data, count)
        np.savez(data, x_train=images, y_train=labels)
    ours_line = [options.transom, "train", ROOT / "nets" / case.net, data, "--epochs", "1"]
    ours_line += ["--limit", str(count), "--out", scratch / "run", "--overwrite"]
    rival_line = [sys.executable, __file__, "--data", options.data, "--rival", case.net, str(steps)]

    ours, theirs = [], []
    for _ in range(options.rounds):
        text, our_memory = measured(ours_line)
        ours.append(float(re.findall(r"\(([\d.]+) s\)", text)[0]) / steps)
        text, their_memory = measured(rival_line)
        theirs.append(json.loads(text))
    return [
        case.net,
        f"{steps} of {epoch_steps}",
        *(
            f"{min(times) * 1000:.1f} ms, {min(times) * epoch_steps:.1f} s"
            for times in (ours, theirs)
        ),
        f"{min(theirs) / min(ours):.2f}x",
        *(f"{peak:.0f} MiB" if data == options.data else "" for peak in (our_memory, their_memory)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=FASHION_MNIST, help="Fashion-MNIST")
    parser.add_argument("--transom", type=Path, default=ROOT / "build/release/transom")
    parser.add_argument("--rounds", type=int, default=2, help="turns of an epoch; the best counts")
    parser.add_argument("--whole", action="store_true", help="time whole epochs")
    names = [*training_steps.CASES, *(case.net for case in CASES)]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--rival", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()

    if options.rival:
        case = next(case for case in CASES if case.net == options.rival[0])
        steps = int(options.rival[1])
        count = case.epoch_images if case.net == "digits.net" else steps * BATCH
        images, labels = data_for(case, options.data, count)
        print(train_in_pytorch(case.net, images, labels, steps))
        return

    print(
        f"The median of {training_steps.STEPS} steps. The gap is the largest between two losses.\n"
    )
    print("| network | batch | Transom | PyTorch | speed-up | peak memory | PyTorch's loss | gap |")
    print("|---|---|---|---|---|---|---|---|")
    program = options.transom.parent / "bench/transom_steps"
    for name in training_steps.CASES:
        if name in options.only:
            print(f"| {' | '.join(training_steps.compare(name, program, measured))} |", flush=True)

    print(f"\nThe best of {options.rounds} turns each. Memory is with all 60,000 images loaded.\n")
    print(
        "| network | steps timed | Transom: a step, an epoch | PyTorch: a step, an epoch "
        "| speed-up | Transom's peak memory | PyTorch's |\n|---|---|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        for case in CASES:
            if case.net in options.only:
                print(f"| {' | '.join(compare(case, options, Path(scratch)))} |", flush=True)


if __name__ == "__main__":
    main()
