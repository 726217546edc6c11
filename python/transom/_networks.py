"""Networks from files or live models, and explanations of calls and networks."""

import html
import json
import numbers
import operator
import os
import re
import threading
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex, TypeAlias

from transom._live import LiveModel, NeedsInputError, Shapes, as_live, read_live
from transom._loader import core
from transom._types import Array

if TYPE_CHECKING:
    from transom import _core

StrPath: TypeAlias = str | os.PathLike[str]
# A path, a file's content, a `Model`, a PyTorch module or a Keras model. No type covers the last
# two without importing the frameworks.
AnyModel: TypeAlias = Any
# Linux's PATH_MAX.
_MAX_PATH_BYTES = 4096


def _encode(path: StrPath | bytes) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded or len(encoded) > _MAX_PATH_BYTES:
        start = repr(path[:40] if isinstance(path, str | bytes) else path)[:80]
        raise ValueError(
            f"{start}... is no path, as it is too long or has a null character. "
            "If it is a model's content, give it as bytes"
        )
    return encoded


def _is_content(model: bytes) -> bool:
    """Bytes may also be a path, which is short and has no control characters."""
    return not 0 < len(model) <= _MAX_PATH_BYTES or min(model) < ord(" ")


def _state_dict(weights: Mapping[str, Array] | StrPath) -> dict[str, Array] | bytes:
    """The arrays by name, or the path of a safetensors file for the extension to read."""
    if isinstance(weights, Mapping):
        return dict(weights)
    if not isinstance(weights, str | os.PathLike):
        raise TypeError(
            "weights must be a state dict or the path of a safetensors or .npz file, "
            f"but is of type {type(weights).__name__}"
        )
    if not os.fspath(weights).lower().endswith(".npz"):
        return _encode(weights)

    # NumPy is loaded anyway, while the library's own reader would bring in libarchive and ICU.
    import zipfile

    import numpy as np

    try:
        with open(weights, "rb") as file:
            return dict(np.lib.npyio.NpzFile(file))
    except FileNotFoundError:
        raise
    except (OSError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{os.fspath(weights)}: {error}") from error


class Port(NamedTuple):
    """An input or an output, as the model's file declares it."""

    name: str
    #: A free size is its name, or None if it has none. A file may declare no shape at all.
    shape: tuple[int | str | None, ...] | None
    #: NumPy's name for the type.
    dtype: str

    def __str__(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape or ())
        return f"{self.name}: {self.dtype}" + ("" if self.shape is None else f"[{sizes}]")


class Card(NamedTuple):
    """What a trained model takes, and what its outputs mean."""

    #: The height and the width.
    image_size: tuple[int, int] | None
    channels: int | None
    #: Pixels become (value / 255 - mean) / std. Each has one number, or one for each channel.
    mean: tuple[float, ...]
    std: tuple[float, ...]
    class_names: tuple[str, ...]


def in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class Model:
    """A network to call on arrays, from any number of threads. `transom.load` makes one."""

    def __init__(self, network: "_core.Network") -> None:
        self._use(network)

    def _use(self, network: "_core.Network") -> None:
        self._network = network
        self.inputs = tuple(map(Port._make, network.inputs()))
        self.outputs = tuple(map(Port._make, network.outputs()))
        self.input_names = tuple(port.name for port in self.inputs)
        self.output_names = tuple(port.name for port in self.outputs)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, ports)) for ports in (self.inputs, self.outputs))
        return f"<transom.Model ({inputs}) -> ({outputs})>"

    def _loaded(self, use: str) -> "_core.Network":
        return self._network

    @property
    def metadata(self) -> dict[str, str]:
        """The keys and values that an ONNX model, a checkpoint or a file of weights came with."""
        return dict(self._loaded("metadata").file_info()["custom_metadata_map"])

    @property
    def card(self) -> Card:
        """The pictures that the model was trained on, and its classes, as far as its file says."""
        return Card._make(self._loaded("card").card())

    def stop_at(self, *names: str) -> "Model":
        """A model whose outputs are these values or layers. It shares this one's weights."""
        if not all(isinstance(name, str) for name in names):
            raise TypeError(f"stop_at: each name must be a string, but they are {names!r:.80}")
        return Model(self._loaded("stop_at").stopped_at(list(names)))

    def __call__(self, /, *inputs: Array | Mapping[str, Array], **named: Array) -> Any:
        """Runs the network in float32, as a framework does outside training.

        Inputs come in the order of `input_names`, by name, or in one dict. Several outputs are
        returned as a tuple, in the order of `output_names`.
        """
        if len(inputs) == 1 and isinstance(inputs[0], Mapping):
            return self(**inputs[0], **named)
        rest = self.input_names[len(inputs) :]
        if len(inputs) > len(self.input_names) or set(named) != set(rest):
            raise TypeError(
                f"the model takes the inputs {list(self.input_names)}, but was given "
                f"{len(inputs)} by position and {list(named)} by name"
            )
        ordered = [*inputs, *(named[name] for name in rest)]
        outputs = self._network.run(ordered, in_main_thread(), None)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def prepare(self, pixels: Array, *, imagenet: bool = False) -> Any:
        """The model's input for a picture or a batch of them, as `transom run` makes it.

        `pixels` is uint8 or uint16, with the axes height, width and channels. They get the size,
        channels and normalisation of the model's training, or with `imagenet` ImageNet's. A model
        that declares a uint8 input gets uint8 pixels, without normalisation.
        """
        batch, notes = self._loaded("prepare").prepare(pixels, imagenet)
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return batch

    def output_shape(self, input_shape: Sequence[SupportsIndex]) -> tuple[int, ...]:
        """The shape of the result, found without running anything."""
        return self._network.output_shape(input_shape)

    def state_dict(self, input_shape: Sequence[SupportsIndex]) -> dict[str, Array]:
        """Copies of the parameters that run for this input shape, as NumPy arrays."""
        return self._network.state_dict(input_shape)

    def save(self, path: StrPath, input_shape: Sequence[SupportsIndex] | None = None) -> None:
        """Writes a checkpoint, which `load` and the command read. A trained model knows its
        `input_shape`."""
        core.save(*self._to_write("save", ".safetensors", path, input_shape))

    def export(self, path: StrPath, input_shape: Sequence[SupportsIndex] | None = None) -> None:
        """Writes an ONNX model for any batch size, as `transom export` does."""
        core.export(*self._to_write("export", ".onnx", path, input_shape))

    def _to_write(
        self, use: str, ending: str, path: StrPath, input_shape: Sequence[SupportsIndex] | None
    ) -> tuple["_core.Network", bytes, Sequence[SupportsIndex]]:
        if not os.fspath(path).lower().endswith(ending):
            raise ValueError(f"{use}: the file's name must end in {ending}, but is {path}")
        network = self._loaded(use)
        shape = network.known_input_shape() if input_shape is None else input_shape
        if shape is None:
            raise ValueError(f"{use}: the model does not know its input: give input_shape")
        return network, _encode(path), shape


class _ExportedModel(Model):
    """A live model that has to be exported, which takes the shapes of its first inputs."""

    def __init__(self, live: LiveModel, *options: Any) -> None:
        self.inputs = self.outputs = self.input_names = self.output_names = ()
        self._live, self._options = live, options
        self._shapes: Shapes | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _ExportedModel, (self._live, *self._options)

    def _for(self, shapes: Shapes) -> Model:
        with self._lock:
            if shapes != self._shapes:
                self._use(read_live(self._live, shapes, *self._options)[0])
                self._shapes = shapes
            return Model(self._network)

    def __call__(self, /, *inputs: Array | Mapping[str, Array], **named: Array) -> Any:
        if named or not inputs or isinstance(inputs[0], Mapping):
            raise TypeError("this model takes its inputs by position")
        return self._for([shape_of(x) for x in inputs])(*inputs)

    def _loaded(self, use: str) -> "_core.Network":
        if self._shapes is None:
            raise ValueError(f"{use}: the model does not know its input: give `load` an input")
        return self._network

    def output_shape(self, input_shape: Sequence[SupportsIndex]) -> tuple[int, ...]:
        return self._for([shape_of(input_shape)]).output_shape(input_shape)

    def state_dict(self, input_shape: Sequence[SupportsIndex]) -> dict[str, Array]:
        return self._for([shape_of(input_shape)]).state_dict(input_shape)


def shape_of(input: Array) -> tuple[int, ...]:
    """Of an array, or the shape itself, in which None stands for a batch of 1."""
    sizes: Any = _operand(input) if isinstance(input, str) else getattr(input, "shape", input)
    try:
        return tuple(1 if n is None and i == 0 else operator.index(n) for i, n in enumerate(sizes))
    except TypeError:
        raise TypeError(f"input must be an array or a shape, but is {input!r:.60}") from None


def _check_no_weights(weights: object) -> None:
    if weights is not None:
        raise TypeError("a live or loaded model has its own weights; an example is given as input=")


def open_network(
    model: AnyModel,
    live: LiveModel | None,
    weights: Mapping[str, Array] | StrPath | None,
    input: Array | None,
    options: tuple[int, bool, int | None] = (0, False, None),
) -> tuple["_core.Network", list[str]]:
    """The network and notes, as `read_live` gives them. `live` is `as_live(model)`."""
    if live is not None:
        _check_no_weights(weights)
        return read_live(live, None if input is None else [shape_of(input)], *options)
    if isinstance(model, Model):
        _check_no_weights(weights)
        if isinstance(model, _ExportedModel):
            return open_network(None, model._live, None, input, options)
        return model._network, []
    if not isinstance(model, str | bytes | bytearray | memoryview | os.PathLike):
        raise TypeError(
            "a model is a path, a file's bytes, a PyTorch module or a model of Keras 3, "
            f"but this is of type {type(model).__name__}"
        )
    state = None if weights is None else _state_dict(weights)
    if isinstance(model, bytearray | memoryview) or isinstance(model, bytes) and _is_content(model):
        network = core.load_bytes(bytes(model), state, *options)
    else:
        network = core.load(_encode(model), state, *options)
    for note in network.notes():
        warnings.warn(note, stacklevel=3)
    return network, []


def load(
    path: AnyModel,
    weights: Mapping[str, Array] | StrPath | None = None,
    *,
    input: Array | None = None,
    seed: int = 0,
    exact: bool = False,
    threads: int | None = None,
) -> Model:
    """Reads a model's file or bytes, or a live PyTorch module or Keras model, left unchanged.

    For a file, `weights` is a state dict, which is copied, or the path of a safetensors or .npz
    file. Without it, each layer starts from its framework's initialiser and `seed`. A live model
    that has to be exported is so at its first call, or now if `input` gives an array or a shape.
    `exact` allows direct sums only, and so no Winograd. `threads` limits this model and affects no
    other. Whatever had to be assumed about the model is told in a warning.
    """
    live, options = as_live(path), (seed, exact, threads)
    if live is None and input is not None:
        raise TypeError("load: input is for a live model; a file's model needs none")
    try:
        return Model(open_network(path, live, weights, input, options)[0])
    except NeedsInputError:
        assert live is not None
        return _ExportedModel(live, *options)


class Explanation(str):
    """The text of an explanation. A notebook shows its interactive page instead."""

    _source: "_core.Explanation"

    def html(self) -> str:
        """One interactive page, which needs no network."""
        return self._source.html()

    def figures(self) -> dict[str, Any]:
        """The numbers behind the text, as `transom explain --json` gives them."""
        return dict(json.loads(self._source.json()))

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and scripts apart from the notebook's.
        return (
            f'<iframe srcdoc="{html.escape(self.html())}" sandbox="allow-scripts" '
            'style="width: 100%; height: 48em; border: 0; resize: vertical"></iframe>'
        )

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def _operand(value: Any) -> Any:
    """A shape as a tuple, which is how the extension tells it from values."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]+(x[0-9]+)+", value):
        return tuple(int(size) for size in value.split("x"))
    if isinstance(value, list | tuple):
        is_shape = all(isinstance(size, numbers.Integral) for size in value)
        return tuple(value) if is_shape else list(value)
    return value


def explain(
    call: AnyModel,
    input: Array | None = None,
    weights: Array | None = None,
    *,
    labels: Sequence[str] = (),
    bias: Array | None = None,
    indices: Array | None = None,
    at: Sequence[SupportsIndex] | None = None,
    seed: int = 0,
    exact: bool = False,
) -> Explanation:
    """Shows what a call, such as "MaxPool2d(3, ceil_mode=True)", does to an input.

    `input` and `weights` are arrays, or shapes such as (1, 4, 7, 2). `at` is the place of an
    output whose arithmetic to show, such as (row, column), and then perhaps its channel. `call` may
    also be several layers, or whatever `load` takes or returns, and then `weights` is as in `load`.
    Text is parsed, never evaluated. A model that knows its shape needs no `input`, and `labels`
    names its classes.
    """
    if isinstance(labels, str):
        raise TypeError("explain: labels must be a list of names, not one string")
    what = os.fspath(call) if isinstance(call, os.PathLike) else call
    if (live := as_live(call)) is not None or isinstance(call, Model):
        what, _ = open_network(call, live, weights, input, (seed, exact, None))
    weights = _operand(weights)
    if isinstance(weights, Mapping | str | os.PathLike):
        weights = _state_dict(weights)
    source = core.explain(
        what, _operand(input), weights, bias, indices, at, seed, exact, list(labels)
    )
    explanation = Explanation(source.text())
    explanation._source = source
    return explanation
