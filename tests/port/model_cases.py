"""What the two frameworks' steps of models.py share."""

import importlib.util
import pickle
import re
import sys
import traceback
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from recording import Draw, call_in_layout, transom

# Of the largest result.
TOLERANCE = 1e-4
TRANSPOSES = re.compile(r"permute|transpose\(|movedim|swapaxes", re.IGNORECASE)


@dataclass
class Traits:
    """What a model is like in training."""

    parameters: int
    # Epsilon, and the share of each batch.
    batch_norms: list
    dropout_rates: list


@dataclass
class Case:
    source: str
    # Each is (input, results), with the channels first. The port was made for the first.
    trials: list
    traits: Traits | None
    may_transpose: bool = False
    learns: bool = True
    # By target.
    refusals: dict = field(default_factory=dict)


def rounded(numbers):
    return sorted(tuple(float(f"{n:.4g}") for n in np.atleast_1d(each)) for each in numbers)


def draw_shape(draw):
    """With the channels first."""
    least, most = ((20, 40), (9, 18), (6, 9))[draw.axes - 1]
    return (1, draw.randint(1, 3), *(draw.randint(least, most) for _ in range(draw.axes)))


def draw_trials(draw, run, shape, channels_last, scale=1):
    """At the given size, with another batch size, and at other sizes that the model takes."""
    trials = []
    random = np.random.default_rng(draw.getrandbits(32))
    for batch, more in ((0, (0, 0, 0)), (2, (0, 0, 0)), (0, (1, 2, 1)), (0, (5, 3, 2))):
        size = (shape[0] + batch, shape[1], *map(sum, zip(shape[2:], more, strict=False)))
        x = (scale * random.normal(size=size)).astype(np.float32)
        try:
            trials.append((x, call_in_layout(run, x, [], channels_last)))
        except Exception:
            if not trials:
                raise
    return trials


def port_files(*arguments):
    """How to port a model through the command."""
    return lambda target, folder: transom("port", *arguments, "--to", target, "-o", folder)


def save_case(folder, case, port):
    folder.mkdir(parents=True, exist_ok=True)
    for target in ("torch", "keras"):
        try:
            port(target, folder / target)
        except Exception:
            case.refusals[target] = traceback.format_exc(limit=-2)
    (folder / "case").write_bytes(pickle.dumps(case))


def takes_any_size(code):
    return re.search(r"of shape .* x [LH]\b", code) is not None


def takes(code, shape, ported_for):
    """Whether the port says that it takes this shape."""
    sizes = re.search(r"of shape (.*), with", code)[1].split(" x ")
    return (shape[0] == ported_for[0] or "N" in sizes) and (
        shape[2:] == ported_for[2:] or takes_any_size(code)
    )


def check_case(folder, target, framework):
    """Returns the largest difference, and whether the port takes other image sizes."""
    case = pickle.loads((folder / "case").read_bytes())
    assert target not in case.refusals, case.refusals[target]
    code = (folder / target / "model.py").read_text()
    spec = importlib.util.spec_from_file_location("ported", folder / target / "model.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    model = module.load()

    worst = 0
    first = case.trials[0][0]
    assert takes(code, case.trials[1][0].shape, first.shape), "it takes only one batch size"
    for x, expected in case.trials:
        if not takes(code, x.shape, first.shape):
            continue
        results = call_in_layout(lambda x: framework.run(model, x), x, [], target == "keras")
        for got, wanted in zip(results, expected, strict=True):
            assert got.shape == wanted.shape, f"on {x.shape}: {got.shape}, not {wanted.shape}"
            difference = np.abs(got - wanted).max() / max(np.abs(wanted).max(), 1e-3)
            assert difference <= TOLERANCE, f"on {x.shape}, it differs by {difference}"
            worst = max(worst, difference)
    assert case.may_transpose or not TRANSPOSES.search(code.replace("Transpose", "")), "transposes"
    if case.traits:
        assert framework.traits_of(model) == case.traits, (framework.traits_of(model), case.traits)
    if case.learns:
        framework.check_training(model, case.trials[1][0])
    return worst, takes_any_size(code)


def check_all(root, target, framework):
    failed = False
    groups = sorted({folder.name.rsplit("-", 1)[0] for folder in root.iterdir()})
    for group in groups:
        results, failures = [], 0
        for folder in sorted(root.glob(f"{group}-*")):
            try:
                results.append(check_case(folder, target, framework))
            except Exception:
                failures += 1
                source = pickle.loads((folder / "case").read_bytes()).source
                print(f"{folder.name} to {target}\n{source}\n{traceback.format_exc(limit=-2)}")
        print(
            f"{group} ported to {target}: {len(results) + failures} models, {failures} fail, "
            f"{sum(free for _, free in results)} take any size, largest difference "
            f"{max([worst for worst, _ in results], default=0):.1e}",
            flush=True,
        )
        failed |= failures > 0
    return failed or not groups


def main(name, framework):
    root, count, seed, real, *tasks = sys.argv[1:]
    if "port" in tasks:
        for index in range(int(count)):
            draw = Draw(f"{name} {seed} {index}")
            draw.choose_axes()
            framework.port_random(Path(root), index, draw)
        if int(real):
            framework.port_real(Path(root), Draw(int(seed)))
    sys.exit("check" in tasks and check_all(Path(root), name, framework))
