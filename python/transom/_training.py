"""Training and fine-tuning, as `transom train` does them."""

import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from transom._live import NeedsInputError, as_live
from transom._loader import core
from transom._networks import AnyModel, Model, StrPath, _encode, _state_dict, open_network
from transom._types import Array

# A data set's path, images and their labels, masks or target pictures, or images alone.
Data: TypeAlias = StrPath | tuple[Array, Array] | Array
_Split: TypeAlias = (
    bytes | tuple[Array, list[int], list[str]] | tuple[Array, Array, list[str], bool]
)
# The loss, accuracy, IoU and PSNR, or None for each that a task does not have.
_Figures: TypeAlias = Sequence[Any]
_SECONDS_BETWEEN_REPORTS = 10
# As many as the library allows.
_MAX_CLASSES = 1_000_000
_WHITE = 255
# The library's `kIgnoredPixel`.
_IGNORED_PIXEL = 0xFFFF
# Grey bytes that stay below this, but for 255, are class numbers and no picture.
_USUAL_MASK_CLASSES = 64


class Epoch(NamedTuple):
    """The means over one epoch. A classifier has accuracies and a segmenter mean IoUs, all from 0
    to 1. A network that learns target pictures has PSNRs, in decibels."""

    epoch: int
    loss: float
    accuracy: float | None
    val_loss: float | None
    val_accuracy: float | None
    seconds: float
    iou: float | None = None
    val_iou: float | None = None
    psnr: float | None = None
    val_psnr: float | None = None


def _in_words(figures: _Figures) -> str:
    loss, accuracy, iou, psnr = figures
    if iou is not None:
        return f"loss {loss:.4f}, mean IoU {iou:.2%}"
    if psnr is not None:
        return f"loss {loss:.6f}, PSNR {psnr:.2f} dB"
    return f"loss {loss:.4f}" + ("" if accuracy is None else f", accuracy {accuracy:.2%}")


class _Listener:
    """What the extension tells of a run."""

    def __init__(self, epochs: int, verbose: bool, on_epoch: Callable[[Epoch], object] | None):
        self.history: list[Epoch] = []
        self._epochs, self._verbose, self._on_epoch = epochs, verbose, on_epoch
        self._steps = 0
        self._start = self._reported = 0.0

    def _say(self, text: str) -> None:
        if self._verbose:
            print(text, file=sys.stderr)

    def note(self, text: bytes) -> None:
        self._say(text.decode(errors="replace"))

    def step(self, epoch: int, batch: int, count: int, figures: _Figures) -> None:
        now = time.monotonic()
        if self._steps == 0:
            self._start = self._reported = now
        elif now - self._reported > _SECONDS_BETWEEN_REPORTS:
            self._reported = now
            left = (now - self._start) / self._steps * ((self._epochs - epoch + 1) * count - batch)
            self._say(
                f"epoch {epoch}/{self._epochs}, batch {batch}/{count}: "
                f"{_in_words(figures)}, {left:.0f} s left"
            )
        self._steps += 1

    def epoch(self, epoch: int, training: _Figures, validation: _Figures, seconds: float) -> None:
        loss, accuracy, iou, psnr = training
        val_loss, val_accuracy, val_iou, val_psnr = validation
        done = Epoch(
            epoch, loss, accuracy, val_loss, val_accuracy, seconds, iou, val_iou, psnr, val_psnr
        )
        self.history.append(done)
        text = f"epoch {done.epoch}/{self._epochs}: {_in_words(training)}"
        if done.val_loss is not None:
            text += f"; validation {_in_words(validation)}"
        self._say(f"{text} ({done.seconds:.2f} s)")
        if self._on_epoch is not None:
            self._on_epoch(done)


def _pixels(images: Array) -> Array:
    """Whole numbers with the channels last, as a data set holds them."""
    import numpy as np

    pixels = np.asarray(images)
    if pixels.ndim == 4 and pixels.shape[1] in (1, 3) and pixels.shape[3] not in (1, 3):
        pixels = pixels.transpose(0, 2, 3, 1)
    if pixels.dtype in (np.uint8, np.uint16):
        return pixels
    if pixels.dtype.kind != "f":
        raise TypeError(f"train: images must be uint8, uint16 or floats, but are {pixels.dtype}")
    if pixels.size and not 0 <= pixels.min() <= pixels.max() <= 1:
        raise ValueError(
            f"train: floats must be pixels from 0 to 1, but go from {pixels.min():g} to "
            f"{pixels.max():g}. Give the pictures as they were, and `mean` and `std` to scale them"
        )
    return np.rint(pixels.astype(np.float32) * 65535).astype(np.uint16)


def _classes(labels: Array, names: Sequence[str] | None) -> tuple[list[int], list[str]]:
    """A number for each image, and the names of those numbers unless they have none."""
    import numpy as np

    given = np.asarray(labels)
    if given.ndim == 2 and given.shape[1] == 1:
        given = given[:, 0]
    elif given.ndim == 2 and np.isin(given, (0, 1)).all() and (given.sum(1) == 1).all():
        given = given.argmax(1)
    if given.ndim != 1:
        raise ValueError(f"train: each image needs one label, but the labels are {given.shape}")
    if given.dtype.kind in "USO":
        words, numbers = np.unique(given.astype(str), return_inverse=True)
        if names is None:
            return numbers.tolist(), words.tolist()
        places = {name: place for place, name in enumerate(names)}
        if unknown := [word for word in words.tolist() if word not in places]:
            raise ValueError(f"train: class_names lacks the labels {unknown!r:.200}")
        return [places[word] for word in words[numbers]], list(names)
    if not ((given >= 0) & (given < _MAX_CLASSES)).all() or (given % 1 != 0).any():
        raise ValueError(f"train: labels must be names, or whole numbers below {_MAX_CLASSES}")
    return given.astype(np.int64).tolist(), list(names or ())


def _are_masks(targets: Array) -> bool:
    import numpy as np

    if targets.dtype.kind == "f":
        is_colour = targets.ndim == 4 and 3 in (targets.shape[1], targets.shape[3])
        is_whole = all((target % 1 == 0).all() for target in targets)
        return is_whole and (not is_colour or _class_axis(targets) is not None)
    if targets.dtype not in (np.uint8, np.uint16) or _class_axis(targets) is not None:
        return True
    is_grey = targets.ndim == 3 or 1 in (targets.shape[1], targets.shape[3])
    return is_grey and all(
        ((target < _USUAL_MASK_CLASSES) | (target == _WHITE)).all() for target in targets
    )


def _class_axis(masks: Array) -> int | None:
    """The axis along which they are one-hot, if there is one."""
    for axis in (3, 1) if masks.ndim == 4 else ():
        if masks.shape[axis] > 1 and all(
            (mask.max(axis - 1) == 1).all() and ((mask != 0).sum(axis - 1) == 1).all()
            for mask in masks
        ):
            return axis
    return None


def _mask_pixels(masks: Array) -> Array:
    """As a file would hold them. A negative number is ignored, as PyTorch's -100 is."""
    import numpy as np

    if (axis := _class_axis(masks)) is not None:
        masks = masks.argmax(axis)
    if masks.dtype != np.uint8:
        if (
            masks.dtype.kind == "f"
            and (masks % 1 != 0).any()
            or masks.size
            and masks.max() >= 2**16
        ):
            raise ValueError("train: masks must hold whole numbers below 65536")
        ignored = masks < 0
        masks = masks.astype(np.uint16)
        # The white of 16 bits, which may be a class.
        masks[masks == _IGNORED_PIXEL] = _WHITE
        masks[ignored] = _IGNORED_PIXEL
    return _pixels(masks)


def _split(data: Data, class_names: Sequence[str] | None, loss: str | None) -> _Split:
    import numpy as np

    if isinstance(data, str | os.PathLike):
        if class_names is not None:
            raise TypeError("train: class_names is for arrays; a data set names its own classes")
        return _encode(data)
    if isinstance(data, tuple | list) and len(data) == 2:
        targets = np.asarray(data[1])
        if targets.ndim not in (3, 4):
            return _pixels(data[0]), *_classes(targets, class_names)
        are_masks = loss != "mse" and bool(loss or class_names or _are_masks(targets))
        pixels = _mask_pixels(targets) if are_masks else _pixels(targets)
        return _pixels(data[0]), pixels, list(class_names or ()), are_masks
    return _pixels(data), [], []


def _per_channel(value: float | Sequence[float] | None) -> list[float] | None:
    import numpy as np

    return None if value is None else [float(each) for each in np.ravel(value)]


def _frozen_layers(model: AnyModel, freeze: bool | str | Sequence[str]) -> list[str]:
    if isinstance(freeze, bool):
        names = ["body"] if freeze else []
    else:
        names = freeze.split(",") if isinstance(freeze, str) else list(freeze)
    parameters = model.named_parameters() if hasattr(model, "named_parameters") else ()
    return names + [name for name, parameter in parameters if not parameter.requires_grad]


def _check_unread(out: StrPath, *sources: object) -> None:
    written = [Path(out) / name for name in ("model.safetensors", "state.safetensors")]
    for source in sources:
        if not isinstance(source, str | os.PathLike) or not os.path.exists(source):
            continue
        if any(path.exists() and path.samefile(source) for path in written):
            raise ValueError(f"train: {os.fspath(source)} is read by this run: name another `out`")


def train(
    model: AnyModel,
    data: Data,
    *,
    out: StrPath | None = None,
    epochs: int = 5,
    batch_size: int | None = None,
    loss: str | None = None,
    optimizer: str = "adam",
    lr: float | None = None,
    body_lr: float | None = None,
    momentum: float = 0.9,
    weight_decay: float | None = None,
    schedule: str | None = None,
    step_size: int | None = None,
    gamma: float | None = None,
    l1: float = 0,
    l2: float = 0,
    freeze: bool | str | Sequence[str] = False,
    augment: str | None = None,
    validation: float | None = None,
    validation_data: Data | None = None,
    patience: int | None = None,
    limit: int | None = None,
    preprocess: str | None = None,
    resize: int | tuple[int, int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    labels: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    weights: Mapping[str, Array] | StrPath | None = None,
    seed: int = 0,
    exact: bool = False,
    threads: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    verbose: bool = True,
    on_epoch: Callable[[Epoch], object] | None = None,
) -> tuple[Model, list[Epoch]]:
    """Trains a copy of a model, and returns it with the epochs that this call finished.

    `model` is whatever `load` takes or returns, or the text of a .net file. `data` is a data set's
    path, `(images, labels)`, `(images, masks)`, `(images, target_pictures)`, or images alone for an
    autoencoder. Images are uint8, uint16 or floats from 0 to 1. The targets' values tell masks from
    pictures, unless `loss` is "cross-entropy" or "mse".
    Labels are numbers, which `class_names` may name, one-hot rows, or names, which it may put in
    order. `labels`
    names the outputs of the model as it is given. The other options are the flags of
    `transom train`. Nothing is written without `out`. Ctrl-C saves the run there, and raises
    `KeyboardInterrupt`.
    """
    options = dict(locals())
    if resume and overwrite or (resume or overwrite) and out is None:
        raise ValueError("train: give one of `resume` and `overwrite`, and `out` with it")
    if isinstance(labels, str) or isinstance(class_names, str):
        raise TypeError("train: labels and class_names must be lists of names, not one string")
    if schedule != "step" and (step_size, gamma) != (None, None):
        raise ValueError('train: step_size and gamma are for schedule="step"')
    if out is not None and not resume:
        _check_unread(out, model, weights)
    options |= {
        "out": None if out is None else _encode(out),
        "existing": "resume" if resume else "overwrite" if overwrite else "refuse",
        "freeze": _frozen_layers(model, freeze),
        "mean": _per_channel(mean),
        "std": _per_channel(std),
        "labels": None if labels is None else [str(name) for name in labels],
    }
    images = _split(data, class_names, loss)
    if not isinstance(images, bytes) and len(images) == 4:
        # The validation targets are of the same kind, whatever they look like.
        loss = "cross-entropy" if images[3] else "mse"
    held_out = None if validation_data is None else _split(validation_data, class_names, loss)
    listener = _Listener(epochs, verbose, on_epoch)
    network, notes = _open(model, weights, images, resize, (seed, exact, threads))
    for note in notes:
        listener.note(note.encode())
    return Model(core.train(network, images, held_out, options, listener)), listener.history


def _open(model: AnyModel, weights: Any, images: _Split, resize: Any, options: Any) -> Any:
    """The network, and notes on what training it would miss."""
    if isinstance(model, str) and "\n" in model:
        # `load` takes text too, but only as much as a path may have.
        state = None if weights is None else _state_dict(weights)
        network = core.parse(model, "network", state, *options)
        return network, network.notes()
    live = as_live(model)
    try:
        return open_network(model, live, weights, None, options)
    except NeedsInputError as error:
        if resize is None and isinstance(images, bytes):
            raise ValueError(f"{error}: here, that is `resize`") from None
    size = images[0].shape[1:3] if resize is None else resize  # type: ignore[union-attr]
    height, width = (size, size) if isinstance(size, int) else size
    is_grey = not isinstance(images, bytes) and images[0].shape[3:] != (3,)
    channels = 1 if is_grey else 3
    channels_last = type(live or model._live).__module__.endswith("keras")
    # An exporter would take a batch of 1 for a fixed size.
    shape = (2, height, width, channels) if channels_last else (2, channels, height, width)
    return open_network(model, live, weights, shape, options)
