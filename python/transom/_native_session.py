"""A model that Transom runs alone, with the ports, checks and results of an ONNX Runtime one."""

import functools
import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from transom._networks import Port, in_main_thread

if TYPE_CHECKING:
    from transom import _core

_ONNX_TYPES = {"float32": "float", "float64": "double"}
# A batch and a side to try. An output's size that is the same for all counts as fixed.
_PROBES = ((1, 32), (2, 224), (3, 640))


@functools.cache
def host() -> Any:
    """`transom._onnxruntime`, or None if ONNX Runtime is not installed."""
    try:
        return importlib.import_module("transom._onnxruntime")
    except ModuleNotFoundError as error:
        if error.name != "onnxruntime":
            raise
        return None


@dataclass
class NodeArg:
    name: str
    type: str
    #: A free size is its name, or None.
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class RefusedError(Exception):
    """The call may be right, but is beyond Transom. The cause is the error to show."""


def _type_of(dtype: str) -> str:
    return f"tensor({_ONNX_TYPES.get(dtype, dtype)})"


def _invalid(message: str) -> ValueError:
    error: ValueError = (host().InvalidArgument if host() else ValueError)(message)
    return error


def _refuse(error: Exception) -> NoReturn:
    raise RefusedError from error


def _checked(port: Port, value: Any) -> Any:
    """A feed as an array for the network. ONNX Runtime converts lists, and nothing else."""
    import numpy as np

    if isinstance(value, list):
        value = np.array(value, port.dtype)
    elif type(value).__name__ == "OrtValue":
        value = value.numpy()
    if not isinstance(value, np.ndarray):
        _refuse(
            TypeError(
                f"the input '{port.name}' must be a NumPy array or a list, "
                f"but is of type {type(value).__name__}"
            )
        )
    if value.dtype != port.dtype:
        raise _invalid(
            f"Unexpected input data type for '{port.name}'. Actual: ({_type_of(value.dtype.name)}) "
            f", expected: ({_type_of(port.dtype)})"
        )
    # ONNX Runtime takes any shape for a declared scalar.
    if port.shape and value.ndim != len(port.shape):
        raise _invalid(
            f"Invalid rank for input: {port.name} Got: {value.ndim} Expected: {len(port.shape)}"
        )
    for axis, (wanted, size) in enumerate(zip(port.shape or (), value.shape, strict=False)):
        if isinstance(wanted, int) and wanted != size:
            raise _invalid(
                f"Got invalid dimensions for input: {port.name} "
                f"index: {axis} Got: {size} Expected: {wanted}"
            )
    return np.asarray(value).view(np.uint8) if port.dtype == "bool" else np.asarray(value)


class NativeSession:
    def __init__(self, network: "_core.Network", options: Mapping[str, str], name: str) -> None:
        self._network = network
        self._provider_options = {name: dict(options)}
        self._inputs = [Port._make(port) for port in network.inputs()]
        self._outputs = [Port._make(port) for port in network.outputs()]
        self._places = {port.name: place for place, port in enumerate(self._outputs)}
        self._input_args = [_as_arg(port, port.shape) for port in self._inputs]

    def get_providers(self) -> list[str]:
        return list(self._provider_options)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def get_inputs(self) -> list[NodeArg]:
        return self._input_args

    def get_outputs(self) -> list[NodeArg]:
        return self._output_args

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    @functools.cached_property
    def _metadata(self) -> ModelMetadata:
        return ModelMetadata(**self._network.file_info())

    @functools.cached_property
    def _output_args(self) -> list[NodeArg]:
        """Exporters leave sizes open that are fixed, such as a detector's number of classes."""
        are_fixed = all(p.shape and all(isinstance(n, int) for n in p.shape) for p in self._outputs)
        probed = [] if are_fixed else self._probe()
        args = []
        for place, port in enumerate(self._outputs):
            axes = list(zip(*(shapes[place] for shapes in probed), strict=False))
            shape = list(port.shape if port.shape is not None else [None] * len(axes))
            if len(axes) == len(shape):
                shape = [
                    seen[0] if len(set(seen)) == 1 else size
                    for size, seen in zip(shape, axes, strict=True)
                ]
            args.append(_as_arg(port, shape))
        return args

    def _probe(self) -> list[list[tuple[int, ...]]]:
        """The outputs' shapes for each probe, or nothing unless the model takes them all."""
        import numpy as np

        if any(
            port.shape is None or port.dtype[0] != "f" and port.dtype != "uint8"
            for port in self._inputs
        ):
            return []

        def blank(port: Port, batch: int, side: int) -> Any:
            sizes = [
                size if isinstance(size, int) else side if axis else batch
                for axis, size in enumerate(port.shape or ())
            ]
            return np.broadcast_to(np.zeros((), port.dtype), sizes)

        try:
            return [
                self._network.output_shapes([blank(port, *probe) for port in self._inputs])
                for probe in _PROBES
            ]
        except ValueError:
            return []

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any
    ) -> list[Any]:
        if missing := [port.name for port in self._inputs if port.name not in input_feed]:
            raise ValueError(
                f"Required inputs ({missing}) are missing from input feed ({list(input_feed)})."
            )
        if isinstance(output_names, str):
            raise TypeError(f"output_names must be a list of names, but is {output_names!r:.60}")
        for name in output_names or ():
            if name not in self._places:
                raise _invalid(f"Invalid output name:{name}. The model has {list(self._places)}")
        inputs = [_checked(port, input_feed[port.name]) for port in self._inputs]
        if len(input_feed) > len(inputs):
            # It may replace an initializer, which ONNX Runtime allows.
            spare = next(name for name in input_feed if all(name != p.name for p in self._inputs))
            _refuse(_invalid(f"Invalid input name: {spare}"))

        def stop_if_told() -> None:
            if run_options.terminate:
                message = "Exiting due to terminate flag being set to true."
                raise (host().Fail if host() else RuntimeError)(message)

        if run_options is not None:
            stop_if_told()
        try:
            poll = None if run_options is None else stop_if_told
            results = self._network.run(inputs, in_main_thread(), poll)
        except (ValueError, TypeError) as error:
            _refuse(error)
        places = [self._places[name] for name in output_names or ()] or range(len(results))
        return [
            results[place].view(bool) if self._outputs[place].dtype == "bool" else results[place]
            for place in places
        ]


def _as_arg(port: Port, shape: Sequence[int | str | None] | None) -> NodeArg:
    return NodeArg(port.name, _type_of(port.dtype), list(shape or ()))
