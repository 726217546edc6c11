"""The rivals' side of contention.py, which behaves as workloads/runner.cpp does.

ONNX Runtime runs an .onnx file, and PyTorch trains a .net file.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np


def inference(model: Path, threads: int) -> Callable[[], object]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    image = np.load(model.with_suffix(".npy"))
    return partial(onnxruntime.InferenceSession(model, options).run, None, {"x": image})


def training_step(net: Path, threads: int) -> Callable[[], object]:
    import torch
    from training import BATCH
    from training_steps import from_net_file

    torch.set_num_threads(threads)
    images = torch.rand(BATCH, 28, 28, 1).permute(0, 3, 1, 2) * 2 - 1
    labels = torch.arange(BATCH) % 10
    model = from_net_file(net.name, images)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-9, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    return step


def main() -> None:
    model, threads = Path(sys.argv[1]), int(sys.argv[2])
    run = (training_step if model.suffix == ".net" else inference)(model, threads)
    run()
    for line in sys.stdin:
        start, runs = time.perf_counter(), 0
        while runs == 0 or time.perf_counter() - start < float(line):
            run()
            runs += 1
        print((time.perf_counter() - start) / runs, flush=True)


if __name__ == "__main__":
    main()
