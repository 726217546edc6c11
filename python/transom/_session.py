"""ONNX Runtime's `InferenceSession`: natively, through the plug-in, or on ONNX Runtime alone."""

import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from transom import provider
from transom._native_session import ModelMetadata, NativeSession, NodeArg, RefusedError, host
from transom._networks import Port, open_network
from transom._replaced_weights import replaces_weights

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]]
ProviderOptions: TypeAlias = Sequence[Mapping[Any, Any]]

_TRANSOM = provider.get_ep_name()
_CPU = "CPUExecutionProvider"
# Azure's is in the list of available providers that many programs pass on, and runs no layer.
_NO_ACCELERATORS = (_TRANSOM, _CPU, "AzureExecutionProvider")
_MOST_AXES = 8
_ADVICE = "With ONNX Runtime installed, the session would leave that to it: pip install onnxruntime"


@dataclass
class SessionOptions:
    """For a program without ONNX Runtime. A session takes that one's options just as well."""

    #: The most threads that one run uses, or 0 for the default.
    intra_op_num_threads: int = 0


def _named_providers(
    providers: Providers | None, options: ProviderOptions | None
) -> dict[str, dict[str, str]]:
    """Each provider's options by its name."""
    if providers is None:
        return {}
    if isinstance(providers, str):
        providers = [providers]
    if options is not None and len(options) != len(providers):
        raise ValueError("'providers' and 'provider_options' must be equally long")
    named: dict[str, dict[str, str]] = {}
    for entry in providers if options is None else zip(providers, options, strict=True):
        match (entry, {}) if isinstance(entry, str) else entry:
            case (str(name), Mapping() as own):
                named.setdefault(name, {str(key): str(value) for key, value in own.items()})
            case _:
                raise ValueError(
                    f"a provider is a name or a (name, dict) tuple, but one is {entry!r:.80}"
                )
    return named


def _load_options(options: Mapping[str, str]) -> tuple[int, bool, int | None]:
    """The plug-in's options as `open_network` takes them. They are checked as it checks them."""
    for key, value in options.items():
        if key not in ("threads", "exact", "claim_all"):
            raise ValueError(
                f"{_TRANSOM} has the options threads, exact and claim_all, but no {key!r}"
            )
        if key == "threads" and not (value.isdecimal() and int(value) > 0):
            raise ValueError(
                f"{_TRANSOM}: threads must be a positive whole number, but is {value!r}"
            )
        if key != "threads" and value.lower() not in ("0", "1", "false", "true"):
            raise ValueError(f"{_TRANSOM}: {key} must be 0 or 1, but is {value!r}")
    exact = options.get("exact", "0").lower() in ("1", "true")
    return 0, exact, int(options["threads"]) if "threads" in options else None


def _is_integer_data(port: Port) -> bool:
    """Such as tokens, a mask or a time step, as against pixels or a short list of sizes.

    Transom would plan anew for each value, and work out all that follows from it while it does.
    """
    last = port.shape[-1] if port.shape else None
    is_list_of_sizes = isinstance(last, int) and 2 <= last <= _MOST_AXES
    return not ("float" in port.dtype or port.dtype in ("uint8", "int8") or is_list_of_sizes)


class InferenceSession:
    """Takes the place of `onnxruntime.InferenceSession`, with its arguments and methods.

    Transom runs the model alone where it can. Otherwise ONNX Runtime runs it, if that is installed,
    and hands the convolutions to Transom's plug-in. `get_providers` says which it is.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(
                f"a model is a path or bytes, but this is of type {type(path_or_bytes)}"
            )
        self._model: str | bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else ""
        self._model_path = None
        if not isinstance(path_or_bytes, bytes):
            self._model_path = os.fspath(path_or_bytes)
            os.stat(self._model_path)
            # ONNX Runtime may come to read it later, when the program is in another folder.
            self._model = os.path.abspath(self._model_path)
        self._options, self._keywords = sess_options, kwargs
        self._opening = threading.Lock()
        self.set_providers(providers, provider_options)

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Opens the model anew. The CPU's provider means Transom; an accelerator's is obeyed."""
        named = _named_providers(providers, provider_options)
        for name in [name for name in named if name not in _NO_ACCELERATORS]:
            if not host() or name not in host().available_providers():
                warnings.warn(
                    f"{name} is not available, so the model runs on the CPU", stacklevel=3
                )
                del named[name]
        own = named.pop(_TRANSOM, {})
        if threads := getattr(self._options, "intra_op_num_threads", 0):
            own.setdefault("threads", str(threads))
        load_options = _load_options(own)
        self._own, self._others = own, named
        # ONNX Runtime's sessions, with and without the plug-in, once they have been needed.
        self._hosted: dict[bool, Any] = {}
        self._has_run = False

        options = self._options
        has_accelerator = any(name not in _NO_ACCELERATORS for name in named) or (
            not named and hasattr(options, "has_providers") and options.has_providers()
        )
        # ONNX Runtime cannot save a graph in which a plug-in has nodes.
        if has_accelerator or getattr(options, "optimized_model_filepath", None):
            self._session = self._host_session(plugged_in=False)
        elif getattr(options, "enable_profiling", False):
            self._session = self._host_session()
        elif replaces_weights(options, self._model):
            # The plug-in would read the file's own weights too.
            self._session = self._host_session(plugged_in=False)
        else:
            self._session = self._native_session(load_options) or self._host_session()

    def _native_session(self, options: tuple[int, bool, int | None]) -> NativeSession | None:
        """None where ONNX Runtime should take over."""
        model = memoryview(self._model) if isinstance(self._model, bytes) else self._model
        try:
            network, _ = open_network(model, None, None, None, options)
        except ValueError as refusal:
            if host():
                return None
            if "does not run" not in str(refusal):
                raise
            raise ValueError(f"{refusal}\n{_ADVICE}") from None
        if any(_is_integer_data(Port._make(port)) for port in network.inputs()) and host():
            return None
        return NativeSession(network, self._own, _TRANSOM)

    def _host_session(self, plugged_in: bool = True) -> Any:
        if not host():
            raise ModuleNotFoundError("this needs ONNX Runtime: pip install onnxruntime")
        if not plugged_in or not host().can_plug_in():
            return self._opened(False, self._others)
        try:
            return self._opened(True, {_TRANSOM: self._own, _CPU: self._others.get(_CPU, {})})
        # ONNX Runtime's errors have no common base. If the model is to blame, it fails again.
        except Exception as error:
            reason = str(error)
        session = self._opened(False, self._others)
        warnings.warn(f"the model runs without Transom: {reason}", stacklevel=2)
        return session

    def _opened(self, plugged_in: bool, providers: Mapping[str, Mapping[str, str]]) -> Any:
        with self._opening:
            if plugged_in not in self._hosted:
                self._hosted[plugged_in] = host().open_session(
                    self._model, self._options, providers, **self._keywords
                )
            return self._hosted[plugged_in]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The named outputs, or all of them for None, as NumPy arrays."""
        session, call = self._session, (output_names, input_feed, run_options)
        results: list[Any] | None = None
        if isinstance(session, NativeSession):
            try:
                results = session.run(*call)
            except RefusedError as refusal:
                if not host():
                    raise refusal.__cause__ or refusal from None
                session = self._host_session()
        if results is None:
            try:
                results = session.run(*call)
            except host().EPFail:
                if session is not self._hosted.get(True):
                    raise
                session = self._host_session(plugged_in=False)
                results = session.run(*call)
        # What could run the first call keeps the model. Later, a refusal is about that call alone.
        if not self._has_run:
            self._session, self._has_run = session, True
        return results

    def get_inputs(self) -> list[NodeArg]:
        return list(self._session.get_inputs())

    def get_outputs(self) -> list[NodeArg]:
        return list(self._session.get_outputs())

    def get_modelmeta(self) -> ModelMetadata:
        metadata: ModelMetadata = self._session.get_modelmeta()
        return metadata

    def get_providers(self) -> list[str]:
        """Transom's alone if it runs natively, and before the CPU's if it is plugged in."""
        return list(self._session.get_providers())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return dict(self._session.get_provider_options())

    def get_session_options(self) -> Any:
        if self._options is None:
            self._options = host().as_options(None) if host() else SessionOptions()
        return self._options

    def disable_fallback(self) -> None:
        """Changes nothing: ONNX Runtime's fallback is from an accelerator to the CPU."""

    enable_fallback = disable_fallback

    # Programs such as InsightFace read these private attributes.
    _providers = property(get_providers)
    _provider_options = property(get_provider_options)

    @property
    def _sess(self) -> Any:
        """`onnxruntime.IOBinding(session)` reads this."""
        return self._in_onnxruntime()._sess

    def _in_onnxruntime(self) -> Any:
        return self._host_session() if isinstance(self._session, NativeSession) else self._session

    def __getattr__(self, name: str) -> Any:
        """The other methods, such as `io_binding` and `run_async`, are ONNX Runtime's own."""
        if name.startswith("_") or not host() or not hasattr(host().Session, name):
            hint = "" if name.startswith("_") or host() else " without ONNX Runtime"
            raise AttributeError(f"InferenceSession has no attribute {name!r}{hint}")
        return getattr(self._in_onnxruntime(), name)
