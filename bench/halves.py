"""Times the core layers of layers.csv in float16 and bfloat16, as shares of float32's speed."""

import argparse
import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

from layer_list import Layer, read_layers, tensors_for
from native import Native
from timing import geometric_mean, race

TYPES = ("float16", "bfloat16")
ORDERS = {"NHWC": "", "NCHW": "nchw "}
TARGET = 0.9


def measure(layer: Layer, rounds: int) -> list[float]:
    tensors = tensors_for(layer)
    shares = []
    for order in ORDERS.values():
        plans = {name: Native("transom", layer, tensors, order + name) for name in ("", *TYPES)}
        times = race(plans, rounds, turn=0.005)
        shares += [times[""] / times[name] for name in TYPES]
    return shares


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4)
    rounds = parser.parse_args().rounds
    shares = {layer: measure(layer, rounds) for layer in read_layers() if layer.set == "core"}

    columns = [f"{name}, {order}" for order in ORDERS for name in TYPES]
    print(f"Geometric means. The target is {TARGET:.0%}.\n")
    print("| family | " + " | ".join(columns) + " |\n" + "|---" * (len(columns) + 1) + "|")
    for family in (*dict.fromkeys(layer.family for layer in shares), "all"):
        own = [row for layer, row in shares.items() if family in (layer.family, "all")]
        means = (f"{geometric_mean(column):.0%}" for column in zip(*own, strict=True))
        print(f"| {family} | " + " | ".join(means) + " |")


if __name__ == "__main__":
    main()
