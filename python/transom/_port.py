"""Models as code for another framework, checked by running both."""

import io
import os
import sys
import types
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from transom._live import as_live
from transom._loader import core
from transom._networks import AnyModel, StrPath, open_network, shape_of
from transom._types import Array

# Of the largest result. Float32 leaves deep networks a hundred times below this.
_TOLERANCE = 1e-4


@dataclass
class Ported:
    """A model as the code and the weights of another framework. `transom.port` makes one."""

    #: The text of `model.py`.
    code: str = field(repr=False)
    #: By the names and in the layouts of the target's layers.
    weights: dict[str, Array] = field(repr=False)
    #: The largest absolute difference between the two models' results; None if they were not run.
    difference: float | None = None
    #: What was written and what was compared, which is also the object's `str`.
    report: str = field(default="", repr=False)

    def load(self) -> Any:
        """The target framework's model with its weights, as `model.py`'s own `load` gives it."""
        module = types.ModuleType("model")
        module.__file__ = "model.py"
        exec(compile(self.code, module.__file__, "exec"), vars(module))
        return module.load(io.BytesIO(_npz(self.weights)))

    def __str__(self) -> str:
        return self.report


def _npz(weights: Mapping[str, Array]) -> bytes:
    import numpy as np

    file = io.BytesIO()
    np.savez(file, **weights)
    return file.getvalue()


def _write(ported: Ported, folder: Path, sources: Sequence[StrPath], overwrite: bool) -> None:
    for file in (folder / "model.py", folder / "weights.npz"):
        for source in sources:
            if file.exists() and os.path.exists(source) and file.samefile(source):
                raise ValueError(f"{file} would overwrite the file that it is made from")
    core.write_port(bytes(folder), ported.code, _npz(ported.weights), overwrite)


def _load_quietly(ported: Ported) -> Any:
    """New layers draw initial weights, which must not move the user's stream of random numbers."""
    if "torch" not in sys.modules:
        return ported.load()
    with sys.modules["torch"].random.fork_rng(devices=[]):
        return ported.load()


def port(
    model: AnyModel,
    input: Array | Sequence[int] | None = None,
    weights: Mapping[str, Array] | StrPath | None = None,
    *,
    to: Literal["torch", "keras"],
    out: StrPath | None = None,
    overwrite: bool = False,
    check: bool = True,
) -> Ported:
    """Writes a model in the layers of PyTorch or Keras, with its weights.

    `model` is a live PyTorch module or Keras model, or whatever `load` takes or returns. `input` is
    an array or a shape in the source's layout; a model that declares its input needs none. With
    `out`, that folder gets `model.py` and `weights.npz`. Files of these names with another content
    are replaced only with `overwrite`.

    If the target framework is installed and `check` is set, both models run on `input`, or on
    random numbers of its shape. A difference above 1e-4 of the largest result gives a warning.
    """
    if to not in ("torch", "keras"):
        raise ValueError(f"port: to must be 'torch' or 'keras', but is {to!r}")
    live = as_live(model)
    network, missed = open_network(model, live, weights, input)
    shape = network.known_input_shape() if input is None else shape_of(input)
    if shape is None:
        raise ValueError("port: the model does not say what it takes: give an input or its shape")
    code, arrays, shapes, summary, notes, ranks = network.port(shape, to == "torch")
    for note in dict.fromkeys([*missed, *notes]):
        warnings.warn(note, stacklevel=2)
    ported = Ported(code, arrays)
    lines = [summary]
    if out is not None:
        _write(
            ported,
            Path(out),
            [x for x in (model, weights) if isinstance(x, str | os.PathLike)],
            overwrite,
        )
        lines.insert(0, f"Wrote model.py and weights.npz to {os.fspath(out)}.")

    try:
        target = as_live(_load_quietly(ported)) if check else None
    except ImportError as error:
        target = None
        lines.append(f"The models were not compared: {error}.")
    if target is not None:
        from transom._comparison import compare

        source = live.run if live else lambda inputs: network.run(inputs, False, None)
        moved = ranks if network.has_channels_last() != (to == "keras") else ()
        ported.difference, largest = compare(
            source, target.run, shapes, input, moved, to == "keras"
        )
        lines.append(
            f"The largest difference between the two models is {ported.difference:.1e}, "
            f"on results of up to {largest:.3g}."
        )
        if not ported.difference <= _TOLERANCE * largest:
            warnings.warn(lines[-1], stacklevel=2)
    ported.report = "\n".join(lines)
    return ported
