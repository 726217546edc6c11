"""A Keras 3 model through its graph of symbolic tensors, or its ONNX export."""

import contextlib
import inspect
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from transom._live import Shapes, Traced
from transom._types import Array

_OPERATORS = {"Add": "+", "Subtract": "-", "Multiply": "*", "TrueDivide": "/", "Divide": "/"}
_OPERATORS |= {"Power": "**", "Matmul": "@"}
# These say how a layer starts, learns or draws, and not what it computes.
_LEFT_OUT = re.compile(r".*_(initializer|regularizer|constraint)|name|trainable|dtype|seed")
# RandomCrop is the one that still changes its input outside training.
_ONLY_IN_TRAINING = re.compile(
    r"Random(?!Crop$)\w+|Gaussian\w+|AlphaDropout|ActivityRegularization"
)


class _Text(str):
    """Source that stands as it is among arguments."""

    def __repr__(self) -> str:
        return str(self)


def _array(tensor: Any) -> Array:
    return np.asarray(keras.ops.convert_to_numpy(tensor), np.float32)


def _foreign_activation(layer: Any) -> Any:
    """Its activation, unless that is one of `keras.activations`. A name alone would not tell."""
    activation = getattr(layer, "activation", None)
    return None if activation in vars(keras.activations).values() else activation


def _settings(operation: Any) -> list[str]:
    """The arguments of its constructor that are not the default."""
    config = operation.get_config()
    if _foreign_activation(operation):
        config["activation"] = "linear"
    return [
        f"{name}={config[name]!r}"
        for name, parameter in inspect.signature(type(operation).__init__).parameters.items()
        if name in config
        and not _LEFT_OUT.fullmatch(name)
        and config[name] not in (parameter.default, "channels_last")
    ]


def _training_settings(layer: Any) -> list[str]:
    """What training obeys or refuses. Anything but Keras's L1 and L2 is only named."""
    settings = [] if layer.trainable or not layer.weights else ["trainable=False"]
    for name in layer.get_config():
        value = getattr(layer, name, None)
        if value is None or not name.endswith(("_regularizer", "_constraint")):
            continue
        if type(value) in (keras.regularizers.L1, keras.regularizers.L2, keras.regularizers.L1L2):
            l1, l2 = (float(getattr(value, factor, 0)) for factor in ("l1", "l2"))
            settings.append(f"{name}=keras.regularizers.L1L2({l1}, {l2})")
        else:
            settings.append(f"{name}={type(value).__name__!r}")
    return settings


@contextlib.contextmanager
def _forgetting_calls(model: Any) -> Iterator[None]:
    """A layer remembers each symbolic call, which would change the model's summary and outputs."""
    lists = [
        (nodes, len(nodes))
        for layer in model._flatten_layers()
        for nodes in (layer._inbound_nodes, layer._outbound_nodes)
    ]
    try:
        yield
    finally:
        for nodes, length in lists:
            del nodes[length:]


def _has_graph(layer: Any) -> bool:
    is_built_sequence = isinstance(layer, keras.Sequential) and hasattr(layer, "outputs")
    return is_built_sequence or isinstance(layer, keras.Function)


class _Tracer:
    """Writes a functional model's source, in which nested models and users' layers are unfolded."""

    def __init__(self) -> None:
        self.traced = Traced("", {})
        self.lines = ["import keras", "import tensorflow as tf"]
        self._layers: dict[int, str] = {}
        self._names: set[str] = set()

    def assign(self, expression: str) -> _Text:
        variable = _Text(f"x{len(self.lines)}")
        self.lines.append(f"{variable} = {expression}")
        return variable

    def follow(self, inputs: Any, outputs: Any, given: Sequence[_Text]) -> list[_Text]:
        """The variables of `outputs`, where `given` are those of `inputs`."""
        known = dict(zip(map(id, keras.tree.flatten(inputs)), given, strict=True))
        waiting = keras.tree.flatten(outputs)[::-1]
        while waiting:
            operation, index, _ = waiting[-1]._keras_history
            node = operation._inbound_nodes[index]
            if id(waiting[-1]) in known:
                waiting.pop()
            elif missing := [x for x in node.input_tensors if id(x) not in known]:
                waiting += missing[::-1]
            else:
                operands = [known[id(x)] for x in node.input_tensors]
                results = self.apply(
                    operation, node.arguments.args, node.arguments.kwargs, operands
                )
                known.update(zip(map(id, node.outputs), results, strict=True))
        return [known[id(y)] for y in keras.tree.flatten(outputs)]

    def apply(self, operation: Any, args: Any, kwargs: Any, operands: list[_Text]) -> list[_Text]:
        """`operands` are the variables of the symbolic tensors among the arguments."""
        kind = type(operation)
        is_layer = isinstance(operation, keras.Layer)
        is_users = is_layer and getattr(keras.layers, kind.__name__, None) is not kind
        if kind is keras.layers.Identity:
            return operands
        if not is_users and _ONLY_IN_TRAINING.fullmatch(kind.__name__):
            self.traced.notes.append(f"{kind.__name__} is left out, as it acts only in training.")
            return operands
        # Keras's layers for pictures have that as their default, and are recorded with it.
        if kwargs.get("training") and not hasattr(operation, "transform_images"):
            raise ValueError(f"{operation.name} is called with training=True")
        if _has_graph(operation):
            return self.follow(operation.inputs, operation.outputs, operands)
        if is_users or kind is keras.layers.Lambda:
            inputs: list[Any] = []

            def fresh(x: Any) -> Any:
                if isinstance(x, keras.KerasTensor):
                    inputs.append(x := keras.Input(batch_shape=x.shape))
                return x

            args, kwargs = keras.tree.map_structure(fresh, (args, kwargs))
            return self.follow(inputs, operation.call(*args, **kwargs), operands)
        shapes = [getattr(x, "shape", None) for x in keras.tree.flatten((args, kwargs))]
        rest = iter(operands)
        args, kwargs = self._spelled(args, rest), self._spelled(kwargs, rest)
        if is_layer:
            result = self.assign(f"{self._layer(operation)}({args[0]!r})")
            if activation := _foreign_activation(operation):
                return self._activate(activation, operation.compute_output_shape(shapes[0]), result)
            return [result]
        return [self.assign(_operation(operation, [*args, *kwargs.values()]))]

    def _activate(self, activation: Any, shape: Any, operand: _Text) -> list[_Text]:
        # TensorFlow's functions take no symbolic tensors of Keras's.
        functions = vars(sys.modules["tensorflow"].nn) if "tensorflow" in sys.modules else {}
        for name, function in functions.items():
            if function is activation:
                return [self.assign(f"tf.nn.{name}({operand})")]
        x = keras.Input(batch_shape=shape)
        return self.follow(x, activation(x), [operand])

    def _spelled(self, value: Any, operands: Iterator[_Text]) -> Any:
        if isinstance(value, keras.KerasTensor):
            return next(operands)
        if isinstance(value, dict):
            return {key: self._spelled(value[key], operands) for key in sorted(value)}
        if isinstance(value, list | tuple):
            return [self._spelled(item, operands) for item in value]
        if isinstance(value, keras.Variable) and value.trainable:
            return self._variable(value)
        return _Text(f"tf.constant({_array(value).tolist()})") if hasattr(value, "shape") else value

    def _new_name(self, name: str) -> str:
        while name in self._names:
            name += "_again"
        self._names.add(name)
        return name

    def _variable(self, variable: Any) -> _Text:
        if id(variable) not in self._layers:
            name = self._new_name(re.sub(r"\W", "_", "_".join(variable.path.split("/")[-2:])))
            self.traced.weights[name] = _array(variable)
            definition = f"tf.Variable(tf.zeros({list(variable.shape)}), name={name!r})"
            self._layers[id(variable)] = self.assign(definition)
        return _Text(self._layers[id(variable)])

    def _layer(self, layer: Any) -> str:
        if id(layer) in self._layers:
            return self._layers[id(layer)]
        name = self._new_name(layer.name)
        kind, settings = type(layer).__name__, _settings(layer)
        if isinstance(layer, keras.layers.Normalization):
            mean = _array(layer.mean)
            deviation = np.maximum(np.sqrt(_array(layer.variance)), keras.config.epsilon())
            numbers = (deviation, mean) if layer.invert else (1 / deviation, -mean / deviation)
            kind, settings = "Rescaling", [str(each.tolist()) for each in numbers]
        else:
            others = {id(w) for w in getattr(_foreign_activation(layer), "weights", ())}
            own = [w for w in layer.weights if id(w) not in others]
            self.traced.weights |= {f"{name}.{w.name}": _array(w) for w in own}
            settings += _training_settings(layer)
        definition = f"keras.layers.{kind}({', '.join([*settings, f'name={name!r}'])})"
        self._layers[id(layer)] = self.assign(definition)
        return self._layers[id(layer)]


def _operation(operation: Any, arguments: list[Any]) -> str:
    """A function of `keras.ops`, which the graph holds as an object of a class like its name."""
    kind = type(operation).__name__
    if kind in _OPERATORS:
        return f"({arguments[0]!r}) {_OPERATORS[kind]} ({arguments[1]!r})"
    if kind == "GetItem":
        items = arguments[1] if isinstance(arguments[1], list) else [arguments[1]]
        texts = [
            f"{item.start}:{item.stop}:{item.step}" if isinstance(item, slice) else repr(item)
            for item in items
        ]
        return f"{arguments[0]}[{', '.join(texts).replace('Ellipsis', '...')}]"
    name = re.sub(r"(?<!^)([A-Z])", r"_\1", kind).lower()
    settings = [
        text.replace("newshape=", "shape=").replace("axes=", "perm=")
        for text in _settings(operation)
    ]
    return f"keras.ops.{name}({', '.join([*map(repr, arguments), *settings])})"


class Live:
    def __init__(self, model: Any) -> None:
        self.name = str(model.name)
        self._model = model
        if not model.built:
            raise ValueError(f"{self.name} has no weights yet: call it on an input first")

    def trace(self, shapes: Shapes | None) -> Traced:
        model = self._model
        if _has_graph(model):
            declared = [x.shape for x in model.inputs]
        else:
            declared = list(shapes or [model.get_build_config()["input_shape"]])
        tracer = _Tracer()
        operands = [tracer.assign(f"keras.Input({tuple(shape[1:])})") for shape in declared]
        inputs = [keras.KerasTensor((None, *shape[1:])) for shape in declared]
        with _forgetting_calls(model):
            results = tracer.apply(model, [inputs[0] if len(inputs) == 1 else inputs], {}, operands)
        tracer.lines.append(f"model = keras.Model({operands}, {results})")
        tracer.traced.source = "\n".join(tracer.lines) + "\n"
        return tracer.traced

    def export(self, shapes: Shapes, path: Path) -> None:
        signature = [keras.InputSpec(shape=shape, dtype="float32") for shape in shapes]
        self._model.export(
            str(path),
            format="onnx",
            verbose=False,
            input_signature=[signature[0] if len(shapes) == 1 else signature],
        )

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        results = self._model(inputs[0] if len(inputs) == 1 else list(inputs), training=False)
        return [keras.ops.convert_to_numpy(y) for y in keras.tree.flatten(results)]
