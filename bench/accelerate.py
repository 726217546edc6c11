"""Times PyTorch models under `accelerate` against plain PyTorch.

    scripts/bench accelerate [--threads N] [--models resnet18 unet3d] [--batch-size N] [--size N]

A training step is the forward pass, the backward pass and an update by SGD with momentum. The
models take turns in one process, and the best run of each counts. Their first results must agree.
"""

import argparse
import copy
import time

import torch
import torchvision
from timing import race
from torch import Tensor, nn
from zoo.catalogue import SIGNALS_AND_VOLUMES
from zoo.models import build
from zoo.pictures import inputs

import transom

RESNET_TARGET = 1.3
CLASSES = 1000
# Each step's loss depends on the gradients of those before it. Later ones drift apart by rounding.
CHECKED_STEPS = 2
TOLERANCE = 1e-3


class Inference:
    def __init__(self, model: nn.Module, input: Tensor, layout: torch.memory_format) -> None:
        self.model = copy.deepcopy(model).eval()
        self.model.to(memory_format=layout)  # type: ignore[call-overload]
        self.input = input.contiguous(memory_format=layout)

    def run(self) -> Tensor:
        with torch.inference_mode():
            result: Tensor = self.model(self.input)
            return result

    def best_seconds(self, budget: float) -> float:
        """One run, which is longer than any budget and than the caches remember."""
        start = time.perf_counter()
        self.run()
        return time.perf_counter() - start


class Training(Inference):
    def __init__(self, model: nn.Module, input: Tensor, layout: torch.memory_format) -> None:
        super().__init__(model, input, layout)
        samples, classes, *sizes = super().run().shape
        self.labels = torch.randint(classes, (samples, *sizes), generator=torch.Generator())
        self.model.train()
        self.optimizer = torch.optim.SGD(self.model.parameters(), 1e-3, momentum=0.9, fused=True)

    def run(self) -> Tensor:
        self.optimizer.zero_grad()
        loss = nn.functional.cross_entropy(self.model(self.input), self.labels)
        loss.backward()  # type: ignore[no-untyped-call]
        self.optimizer.step()
        return loss.detach()


def compare(
    work: type[Inference], model: nn.Module, input: Tensor, layout: torch.memory_format, rounds: int
) -> tuple[float, float]:
    """The seconds of the plain model and of the accelerated one."""
    plain, accelerated = (work(model, input, layout) for _ in range(2))
    transom.torch.accelerate(accelerated.model)
    for step in range(CHECKED_STEPS if work is Training else 1):
        expected, actual = plain.run(), accelerated.run()
        error = float((actual - expected).abs().max() / expected.abs().max())
        if not error <= TOLERANCE:
            raise SystemExit(f"{layout}, run {step}: the result is {error:.1e} off PyTorch's")
    theirs, ours = race({"PyTorch": plain, "Transom": accelerated}, rounds).values()
    return theirs, ours


def print_row(name: str, theirs: float, ours: float, target: float | None = None) -> None:
    figures = f"{theirs * 1e3:.0f} | {ours * 1e3:.0f} | {theirs / ours:.2f}x"
    print(f"| {name} | {figures} | {f'{target}x' if target else ''} |", flush=True)


def time_resnet(arguments: argparse.Namespace) -> None:
    model = torchvision.models.resnet18(num_classes=CLASSES)
    images = torch.randn(arguments.batch_size, 3, arguments.size, arguments.size)
    title = f"ResNet-18, {'x'.join(map(str, images.shape))}, training"
    for name, layout in ("NCHW", torch.contiguous_format), ("channels_last", torch.channels_last):
        seconds = compare(Training, model, images, layout, arguments.rounds)
        print_row(f"{title}, {name}", *seconds, RESNET_TARGET)


def time_unet(arguments: argparse.Namespace) -> None:
    """The target is against PyTorch's faster layout, for a model that stays in the usual one."""
    network = next(network for network in SIGNALS_AND_VOLUMES if network.name == "unet3d")
    model, patch = build(network), torch.from_numpy(inputs(network, 1))
    for work, target in (Inference, 2.0), (Training, 1.7):
        title = f"{network.label}, {work.__name__.lower()}"
        usual = compare(work, model, patch, torch.contiguous_format, arguments.rounds)
        last = compare(work, model, patch, torch.channels_last_3d, arguments.rounds)
        print_row(f"{title}, NCDHW", *usual)
        print_row(f"{title}, channels_last_3d", *last)
        print_row(f"{title}, against the faster", min(usual[0], last[0]), usual[1], target)


MODELS = {"resnet18": time_resnet, "unet3d": time_unet}


def main() -> None:
    parser = argparse.ArgumentParser(description="Times PyTorch models under accelerate.")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--batch-size", type=int, default=16, help="for ResNet-18")
    parser.add_argument("--size", type=int, default=224, help="the side of ResNet-18's pictures")
    parser.add_argument("--rounds", type=int, default=8, help="timed runs of each model")
    arguments = parser.parse_args()

    torch.set_num_threads(arguments.threads)
    transom.set_num_threads(arguments.threads)
    print(f"Transom {transom.__version__} ({transom.instruction_set()}), ", end="")
    print(f"PyTorch {torch.__version__}, threads: {arguments.threads}\n")
    print("| Work | PyTorch ms | accelerated ms | ratio | target |")
    print("|---|---:|---:|---:|---:|")
    for name in arguments.models:
        torch.manual_seed(0)
        MODELS[name](arguments)


if __name__ == "__main__":
    main()
