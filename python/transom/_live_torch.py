"""A PyTorch module through `torch.fx` or `torch.onnx`."""

import copy
import inspect
import operator
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx, nn

from transom._accelerate import restore
from transom._live import Shapes, Traced
from transom._types import Array

_LAYER_TENSORS = ("weight", "bias", "running_mean", "running_var")
_DROPOUTS = (F.dropout, F.dropout1d, F.dropout2d, F.dropout3d)
_NORMS: dict[Any, Any] = {
    F.batch_norm: nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d,
    F.layer_norm: nn.LayerNorm,
    F.group_norm: nn.GroupNorm,
}


class _Proxy(fx.Proxy):
    """FX alone would take `x += y` for `x = x + y`, which leaves other names of `x` unchanged."""

    def _in_place(self, function: Any, other: Any) -> fx.Proxy:
        return self.tracer.create_proxy("call_function", function, (self, other), {})

    def __iadd__(self, other: Any) -> fx.Proxy:
        return self._in_place(operator.iadd, other)

    def __isub__(self, other: Any) -> fx.Proxy:
        return self._in_place(operator.isub, other)

    def __imul__(self, other: Any) -> fx.Proxy:
        return self._in_place(operator.imul, other)

    def __itruediv__(self, other: Any) -> fx.Proxy:
        return self._in_place(operator.itruediv, other)


class _Tracer(fx.Tracer):
    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)


class _Mode:
    def __repr__(self) -> str:
        return "self.training"


def _flatten(results: Any) -> list[Any]:
    if isinstance(results, dict):
        results = list(results.values())
    if isinstance(results, list | tuple):
        return [each for result in results for each in _flatten(result)]
    return [] if results is None else [results]


def _erase_with_its_operands(node: fx.Node) -> None:
    operands = node.all_input_nodes
    node.graph.erase_node(node)
    for operand in operands:
        if not operand.users:
            _erase_with_its_operands(operand)


def _tidy(graph: fx.Graph) -> list[str]:
    """Takes out what computes nothing, and returns notes on what matters only in training."""
    notes = set()
    for node in list(graph.nodes):
        name = getattr(node.target, "__name__", "")
        if name.startswith("_assert"):
            _erase_with_its_operands(node)
        elif name == "stochastic_depth":
            notes.add("Stochastic depth is left out, as it acts only in training.")
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
        elif node.target in _DROPOUTS and not node.kwargs["training"]:
            node.update_kwarg("training", _Mode())
        elif node.op == "output":
            results = _flatten(node.args[0])
            node.args = (results[0] if len(results) == 1 else tuple(results),)
        node.type = None
    # An assertion's message may have read a tensor's attribute, such as `ndim`.
    for node in list(graph.nodes):
        if node.target is getattr and not node.users:
            graph.erase_node(node)
    return sorted(notes)


def _tensors_of(layer: nn.Module, path: str) -> dict[str, torch.Tensor]:
    tensors = {f"{path}.{name}": getattr(layer, name, None) for name in _LAYER_TENSORS}
    return {name: tensor for name, tensor in tensors.items() if tensor is not None}


def _restore_norms(model: nn.Module, graph: fx.Graph) -> set[str]:
    """FX looks inside a subclass of a norm, as timm has many. Returns the paths of those layers."""
    paths = set()
    for node in list(graph.nodes):
        weight = node.kwargs.get("weight")
        if node.target not in _NORMS or getattr(weight, "op", None) != "get_attr":
            continue
        path = weight.target.removesuffix(".weight")
        layer = operator.attrgetter(path)(model)
        operands = [each for each in node.all_input_nodes if each is not node.args[0]]
        if (
            isinstance(layer, _NORMS[node.target])
            and {each.target for each in operands} == set(_tensors_of(layer, path))
            and node.kwargs["eps"] == layer.eps
            and not node.kwargs.get("training")
            and (node.target is not F.group_norm or node.args[1] == layer.num_groups)
        ):
            node.op, node.target, node.args, node.kwargs = "call_module", path, node.args[:1], {}
            for operand in operands:
                if not operand.users:
                    graph.erase_node(operand)
            paths.add(path)
    return paths


def _definition(layer: nn.Module) -> str:
    """Unlike its `repr`, this has every argument that is not the default."""
    kind = next(base for base in type(layer).__mro__ if getattr(nn, base.__name__, None) is base)
    arguments = []
    for name, parameter in inspect.signature(kind).parameters.items():
        value = getattr(layer, name, parameter.default)
        if name == "bias":
            value = value is not None or getattr(layer, "weight", None) is None
        default = parameter.default
        if value is not default and value not in (default, *((default,) * n for n in (1, 2, 3))):
            arguments.append(f"{name}={value!r}")
    return f"nn.{kind.__name__}({', '.join(arguments)})"


def _array(tensor: torch.Tensor) -> Array:
    return tensor.detach().to("cpu", torch.float32).numpy()


class Live:
    def __init__(self, model: nn.Module) -> None:
        self.name = type(model).__name__
        # These wrappers only say where and how the model runs.
        while True:
            if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
                model = model.module
            elif hasattr(model, "_orig_mod"):
                model = model.get_submodule("_orig_mod")
            else:
                break
        # `deepcopy` refuses a tensor with a history, such as an activation that was kept.
        kept = {
            id(value): value.detach()
            for layer in model.modules()
            for value in _flatten(vars(layer))
            if isinstance(value, torch.Tensor) and not value.is_leaf
        }
        with torch.no_grad():
            self._copy = copy.deepcopy(model, kept).eval().to("cpu", torch.float32)
        restore(self._copy)

    def trace(self, shapes: Shapes | None) -> Traced:
        if isinstance(self._copy, torch.jit.ScriptModule):
            raise ValueError("it is TorchScript")
        if any(m._forward_hooks or m._forward_pre_hooks for m in self._copy.modules()):
            raise ValueError("it has hooks, which may change its results")
        tracer = _Tracer()
        # FX adds attributes to what it traces, and `forward` may keep stand-ins.
        shared = {id(tensor): tensor for tensor in self._copy.state_dict(keep_vars=True).values()}
        model = copy.deepcopy(self._copy, shared)
        if not isinstance(model, nn.Sequential) and tracer.is_leaf_module(model, ""):
            model = nn.Sequential(model)
        parameters = list(inspect.signature(model.forward).parameters.values())
        given = len(shapes) if shapes else 1
        defaults = {p.name: p.default for p in parameters[given:] if p.default is not p.empty}
        graph = tracer.trace(model, defaults or None)
        notes = _tidy(graph)
        norms = _restore_norms(model, graph)

        members = {}
        weights: dict[str, Array] = {}
        for node in graph.nodes:
            if node.op not in ("call_module", "get_attr"):
                continue
            path = str(node.target)
            value = operator.attrgetter(path)(model)
            # A plain norm has no parts, so its activation stands beside it.
            if (owner := path.rpartition(".")[0]) in norms:
                node.target = path = f"{owner}_{path.rpartition('.')[2]}"
            if isinstance(value, nn.Module):
                members[path] = _definition(value)
                weights |= {key: _array(t) for key, t in _tensors_of(value, path).items()}
            elif isinstance(value, nn.Parameter):
                members[path] = f"nn.Parameter(torch.zeros({tuple(value.shape)}))"
                weights[path] = _array(value)
            else:
                members[path] = f"torch.tensor({value.tolist()})"
        return Traced(_source(members, graph), weights, notes)

    def export(self, shapes: Shapes, path: Path) -> None:
        examples = tuple(torch.zeros(shape) for shape in shapes)
        # The optimiser would fold batch norms away. Only the older exporter takes TorchScript.
        is_script = isinstance(self._copy, torch.jit.ScriptModule)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                self._copy,
                examples,
                path,
                dynamo=not is_script,
                optimize=False,
                do_constant_folding=False,
                verbose=False,
            )

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        with torch.no_grad():
            results = self._copy(*(torch.tensor(x) for x in inputs))
        return [result.numpy() for result in _flatten(results)]


def _source(members: dict[str, str], graph: fx.Graph) -> str:
    lines = ["class Part(nn.Module):", "    pass", "class Traced(nn.Module):"]
    lines += ["    def __init__(self):", "        super().__init__()"]
    owners = {"": "self"}
    for path, definition in members.items():
        parts = path.split(".")
        for depth, part in enumerate(parts, start=1):
            own = ".".join(parts[:depth])
            if own not in owners:
                owner = owners[".".join(parts[: depth - 1])]
                value = definition if depth == len(parts) else "Part()"
                lines.append(f"        setattr({owner}, {part!r}, {value})")
                owners[own] = f"getattr({owner}, {part!r})"
    # Some functions of `torch.nn.functional` know only the name that their C++ has.
    forward = re.sub(
        r"torch\._C\._nn\.|torch\.(?=conv|pixel_shuffle|\w*avg_pool1d)",
        "torch.nn.functional.",
        graph.python_code("self").src,
    )
    lines += ["    " + line for line in forward.strip().splitlines()]
    return "\n".join(["import torch", "from torch import nn", *lines, "model = Traced()", ""])
