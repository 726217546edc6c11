"""Times `transom run` on a large photo, beside the same network on an input of its usual size.

Speed is the photo's pixels for each second of the whole command, which includes loading the model,
decoding and encoding. Memory is the peak beyond the photo and its result as 8-bit pixels.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from PIL import Image
from zoo.catalogue import HEADLINE
from zoo.export import onnx_file
from zoo.pictures import PHOTOGRAPHS, sample

BUILD = Path(__file__).resolve().parents[1] / "build"
# Of each network's result, for one pixel of the photo.
RESULT_BYTES = {"unet": 1, "upscaler": 4 * 4 * 3}


def seconds_and_peak_bytes(line: list[str | Path]) -> tuple[float, int]:
    start = time.perf_counter()
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr is not None
        messages = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(messages)
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs=2, default=[3000, 4000], help="height and width")
    parser.add_argument("--command", type=Path, default=BUILD / "release/transom")
    parser.add_argument("--models", type=Path, default=BUILD / "zoo", help="where they are kept")
    options = parser.parse_args()
    height, width = options.size
    print(
        "| Network | Seconds | Speed for each pixel | MiB beyond the pictures |\n|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as folder:
        photo, result = Path(folder) / "photo.jpg", Path(folder) / "result.png"
        sample(PHOTOGRAPHS[0]).resize((width, height), Image.Resampling.BICUBIC).save(photo)
        for network in (network for network in HEADLINE if network.name in RESULT_BYTES):
            model = onnx_file(network, options.models)
            rows, columns = network.size
            line = [options.command, "bench", model, f"1x3x{rows}x{columns}", "--json"]
            usual = json.loads(subprocess.check_output(line))["median_ms"] / 1e3 / (rows * columns)
            seconds, peak = seconds_and_peak_bytes(
                [options.command, "run", model, photo, "-o", result]
            )
            beyond = peak - height * width * (3 + RESULT_BYTES[network.name])
            speed = usual * height * width / seconds
            print(f"| {network.label} | {seconds:.1f} | {speed:.0%} | {beyond / 2**20:.0f} |")


if __name__ == "__main__":
    main()
