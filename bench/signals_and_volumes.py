"""Checks and times each layer of signals_and_volumes.csv in Transom and oneDNN."""

import argparse
import os
import re

# Idle OpenMP workers spin on the cores that Transom needs next.
os.environ["KMP_BLOCKTIME"] = "3"
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from layer_list import Layer, read_layers, tensors_for
from native import Native
from timing import geometric_mean, race

PAUSE_SECONDS = 0.01
TARGETS = {"3x3x3": 2.5, "signal": 1.6}
LEAST_FOR_ANY_LAYER = 0.85


def measure(layer: Layer, rounds: int) -> float:
    """Prints a row, and returns the lead over oneDNN in its faster layout."""
    tensors = tensors_for(layer)
    ours = Native("transom", layer, tensors)
    rivals = {layout: Native("onednn", layer, tensors, layout) for layout in ("nhwc", "own")}
    expected = rivals["nhwc"].result()
    error = np.abs(ours.result() - expected).max() / np.abs(expected).max()
    if not error <= 2e-5:
        raise SystemExit(f"{layer.name}: Transom is off by {error:.1e} of the largest output")
    times = race({"ours": ours} | rivals, rounds, PAUSE_SECONDS)
    seconds = times.pop("ours")
    lead = min(times.values()) / seconds
    cells = layer.name, layer.family, ours.algorithm, f"{seconds * 1e3:.2f}", f"{lead:.2f}x"
    print("| " + " | ".join(cells) + " |", flush=True)
    return lead


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", default="", help="a pattern for name or family")
    parser.add_argument("--rounds", type=int, default=6)
    arguments = parser.parse_args()
    layers = read_layers("signals_and_volumes.csv")
    layers = [x for x in layers if re.search(arguments.rows, f"{x.name} {x.family}")]
    if not layers:
        parser.error(f"no layer matches '{arguments.rows}'")

    print("| layer | family | algorithm | ms | oneDNN |\n|---|---|---|---|---|")
    leads = {layer: measure(layer, arguments.rounds) for layer in layers}
    print()
    for family, target in TARGETS.items():
        if own := [lead for layer, lead in leads.items() if layer.family == family]:
            print(f"{family}: {geometric_mean(own):.2f}x in geometric mean (target {target}x)")
    slowest = min(leads, key=lambda layer: leads[layer])
    print(f"lowest: {slowest.name}, {leads[slowest]:.2f}x (target {LEAST_FOR_ANY_LAYER}x)")


if __name__ == "__main__":
    main()
