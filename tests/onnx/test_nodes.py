"""The node tests that come with the onnx package, for every operator that Transom runs."""

import importlib
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_cases

WINDOWS = {"Conv", "ConvTranspose", "MaxPool", "AveragePool"}
OTHERS = """GlobalAveragePool GlobalMaxPool GlobalLpPool ReduceMean ReduceSum ReduceMax Gemm
    MatMul BatchNormalization InstanceNormalization GroupNormalization LayerNormalization ReduceMin
    Relu LeakyRelu PRelu Elu Selu Clip Sigmoid Tanh
    HardSigmoid HardSwish Swish Gelu Softplus Mish Softmax LogSoftmax Erf Exp Log Sqrt Reciprocal
    Neg Abs Floor Ceil Add Sub Mul Div Pow Sum Mean Min Max Concat Split Slice Gather Pad Resize
    Upsample Flatten Reshape Transpose Squeeze Unsqueeze Expand DepthToSpace Dropout Identity Shape
    Size ConstantOfShape Tile"""
OPERATORS = WINDOWS | set(OTHERS.split())
MODULES = {
    "BatchNormalization": "batch_normalization",
    "InstanceNormalization": "instance_normalization",
}


def is_float32(case):
    """Integers and booleans may come along as sizes, axes and masks."""
    graph = case.model.graph
    types = [value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)]
    plain = {
        onnx.TensorProto.FLOAT,
        onnx.TensorProto.INT64,
        onnx.TensorProto.INT32,
        onnx.TensorProto.BOOL,
    }
    return onnx.TensorProto.FLOAT in (types[0], types[-1]) and plain.issuperset(types)


def collect():
    # Importing a module makes its cases. `collect_testcases` would import all, for minutes.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in sorted(OPERATORS):
            importlib.import_module(f"{node_cases.__name__}.{MODULES.get(name, name.lower())}")
    for case in node_cases._NodeTestCases:
        nodes = case.model.graph.node
        if "_expanded" in case.name or len(nodes) > 1 or nodes[0].op_type not in OPERATORS:
            continue
        if nodes[0].op_type in WINDOWS or is_float32(case):
            yield case


def refusal_of(case):
    """The words with which a case must be refused; None if it must pass."""
    node = case.model.graph.node[0]
    axes = np.ndim(case.data_sets[0][0][0]) - 2
    if node.op_type in WINDOWS and axes != 2:
        return f"{node.op_type} in {axes}-D"
    if "cubic" in case.name:
        return "Resize in cubic mode"
    return f"{node.op_type} in training mode" if "training" in case.name else None


def cases(is_wanted):
    wanted = [case for case in CASES if is_wanted(case)]
    return pytest.mark.parametrize("case", wanted, ids=lambda case: case.name)


def inputs_of(case):
    names = [value.name for value in case.model.graph.input]
    return dict(zip(names, case.data_sets[0][0], strict=True))


def check(run, case):
    outputs = run(case.model, inputs_of(case))
    for ours, expected in zip(outputs, map(np.asarray, case.data_sets[0][1]), strict=True):
        assert ours.shape == expected.shape
        assert ours.dtype == (np.uint8 if expected.dtype == bool else expected.dtype)
        np.testing.assert_allclose(ours, expected, rtol=case.rtol, atol=case.atol)


def is_window(case):
    return case.model.graph.node[0].op_type in WINDOWS


CASES = list(collect())


def test_every_operator_has_cases():
    assert {case.model.graph.node[0].op_type for case in CASES} == OPERATORS


@cases(lambda case: is_window(case) and not refusal_of(case))
def test_window(run, case):
    check(run, case)


@cases(lambda case: not is_window(case) and not refusal_of(case))
def test_other(run, case):
    check(run, case)


@cases(refusal_of)
def test_refused_by_name(run, case):
    assert refusal_of(case) in run(case.model, inputs_of(case), status=1)
