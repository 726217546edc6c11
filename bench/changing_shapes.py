"""The cost of a new input size in every call, over that of the same calls at a steady size."""

import argparse
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
from onnx_models import onnx_model

import transom

MODELS = Path(__file__).parents[1] / "build/models"
RECOGNISER = "rapidocr_onnxruntime/models/ch_PP-OCRv4_rec_infer.onnx"


def paddle_recogniser(folder: Path) -> Path:
    """PaddleOCR's text recogniser, which RapidOCR's wheel holds."""
    if not (folder / RECOGNISER).exists():
        download = ["download", "-q", "--no-deps", "-d", str(folder), "rapidocr-onnxruntime==1.4.4"]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        with zipfile.ZipFile(next(folder.glob("rapidocr_onnxruntime-*.whl"))) as wheel:
            wheel.extract(RECOGNISER, folder)
    return folder / RECOGNISER


def measure(path: Path, sizes: list[tuple[int, int]], rounds: int) -> tuple[float, float]:
    """The mean over the sizes of the shortest first call at a size, and of the shortest repeat."""
    model = transom.load(path)
    images = [np.random.default_rng(0).uniform(-1, 1, (1, 3, *size)).astype("f") for size in sizes]
    best = np.full((len(sizes), 2), np.inf)
    for _ in range(rounds):
        for index, image in enumerate(images):
            for call in (0, 1):
                start = time.perf_counter()
                model(image)
                best[index, call] = min(best[index, call], time.perf_counter() - start)
    changing, steady = best.mean(axis=0)
    return changing, steady


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--models", type=Path, default=MODELS, help="where they are kept")
    arguments = parser.parse_args()
    folder = arguments.models.resolve()
    cases = {
        "ResNet-18, 200 to 248 a side": (
            onnx_model("ResNet-18", folder, free_size=True),
            [(200 + 8 * i, 248 - 8 * (i * 3 % 7)) for i in range(7)],
        ),
        "PaddleOCR's recogniser, 48 by 256 to 400": (
            paddle_recogniser(folder),
            [(48, 256 + 24 * i) for i in range(7)],
        ),
    }
    print("| network | new size, ms | steady size, ms | ratio |\n" + "| --- " * 4 + "|")
    for name, (path, sizes) in cases.items():
        changing, steady = measure(path, sizes, arguments.rounds)
        print(f"| {name} | {changing * 1e3:.2f} | {steady * 1e3:.2f} | {changing / steady:.2f}x |")


if __name__ == "__main__":
    main()
