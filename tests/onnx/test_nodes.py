"""The node tests that come with the onnx package, for every operator that Transom runs."""

import copy
import importlib
import warnings

import numpy as np
import onnx
import pytest
from graphs import assert_match, oracle
from onnx.backend.test.case import node as node_cases

WINDOWS = {"Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"}
OTHERS = """GlobalAveragePool GlobalMaxPool GlobalLpPool ReduceMean ReduceSum ReduceMax Gemm
    MatMul BatchNormalization InstanceNormalization GroupNormalization LayerNormalization ReduceMin
    Relu LeakyRelu PRelu Elu Selu Clip Sigmoid Tanh
    HardSigmoid HardSwish Swish Gelu Softplus Mish Softmax LogSoftmax Erf Exp Log Sqrt Reciprocal
    Neg Abs Floor Ceil Add Sub Mul Div Pow Sum Mean Min Max Concat Split Slice Gather Pad Resize
    Upsample Flatten Reshape Transpose Squeeze Unsqueeze Expand DepthToSpace Dropout Identity Shape
    Size ConstantOfShape Tile LRN LpNormalization ReduceProd ReduceL1 ReduceL2 ReduceLogSum
    ReduceLogSumExp ReduceSumSquare ArgMax ArgMin TopK GatherElements GatherND ScatterElements
    ScatterND MaxUnpool Equal Less LessOrEqual Greater GreaterOrEqual Not And Or Xor IsNaN IsInf
    Sign Where If Cast CastLike Sin Cos Round Mod SpaceToDepth CumSum QuantizeLinear
    DequantizeLinear DynamicQuantizeLinear QLinearConv QLinearMatMul ConvInteger MatMulInteger"""
OPERATORS = WINDOWS | set(OTHERS.split())
MODULES = {
    "BatchNormalization": "batch_normalization",
    "InstanceNormalization": "instance_normalization",
    "ReduceLogSum": "reduce_log_sum",
    "ReduceLogSumExp": "reduce_log_sum_exp",
    "LessOrEqual": "less_or_equal",
    "GreaterOrEqual": "greater_or_equal",
} | {name: f"{name.lower()}_" for name in ("Not", "And", "Or", "If")}
TYPE = onnx.TensorProto.DataType
NAMED_TYPES = {"DOUBLE", "UINT64", "STRING", "COMPLEX64", "COMPLEX128"}


def collect():
    # Importing a module makes its cases. `collect_testcases` would import all, for minutes.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in sorted(OPERATORS):
            importlib.import_module(f"{node_cases.__name__}.{MODULES.get(name, name.lower())}")
    for case in node_cases._NodeTestCases:
        nodes = case.model.graph.node
        if "_expanded" not in case.name and len(nodes) == 1 and nodes[0].op_type in OPERATORS:
            yield case


def types_of(values):
    return [value.type.tensor_type.elem_type for value in values]


def refusal_of(case):
    """The words with which a case must be refused; None if it must pass."""
    graph = case.model.graph
    op = graph.node[0].op_type
    inputs, outputs = types_of(graph.input), types_of(graph.output)
    if (opset := case.model.opset_import[0].version) < 7:
        return f"opset {opset}"
    if TYPE.Value("UNDEFINED") in inputs + outputs:
        return "that are not tensors"
    if max(inputs + outputs) > TYPE.Value("BFLOAT16"):
        return "low-precision"
    names = list(map(TYPE.Name, inputs))
    if refused := NAMED_TYPES.intersection(names):
        return f"{min(refused)} inputs"
    if op == "Cast" and outputs == [TYPE.Value("DOUBLE")]:
        return "Cast to DOUBLE"
    if op.startswith("Scatter") and any(a.name == "reduction" for a in graph.node[0].attribute):
        return f"{op} with a reduction"
    if names[0] in ("INT32", "INT64") and (op == "TopK" or (op, names[-1]) == ("Pow", "FLOAT")):
        return f"({op}): it would compute in {names[0].lower()}"
    return f"{op} in training mode" if "training" in case.name else None


def cases(is_wanted):
    wanted = [case for case in CASES if is_wanted(case)]
    return pytest.mark.parametrize("case", wanted, ids=lambda case: case.name)


def array_of(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def inputs_of(case):
    names = [value.name for value in case.model.graph.input]
    arrays = map(array_of, case.data_sets[0][0])
    widened = [a.astype(np.float32) if a.dtype.name == "bfloat16" else a for a in arrays]
    return dict(zip(names, widened, strict=True))


def check(run, case):
    model = copy.deepcopy(case.model)
    for output in model.graph.output:
        # NumPy's files cannot hold this type.
        if output.type.tensor_type.elem_type == TYPE.Value("BFLOAT16"):
            output.type.tensor_type.elem_type = TYPE.Value("FLOAT")
    outputs = run(model, inputs_of(case))
    for ours, expected in zip(outputs, map(array_of, case.data_sets[0][1]), strict=True):
        assert ours.shape == expected.shape
        if expected.dtype.name == "bfloat16":
            ours, expected = (a.astype(expected.dtype).astype(np.float32) for a in (ours, expected))
        assert ours.dtype == (np.uint8 if expected.dtype == bool else expected.dtype)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(ours, expected, rtol=case.rtol, atol=case.atol)
        else:
            np.testing.assert_array_equal(ours, expected)


def is_window(case):
    return case.model.graph.node[0].op_type in WINDOWS


def counts_an_overhang(case):
    """Its expected averages count what lies beyond the padding, unlike ONNX Runtime's."""
    return case.name.endswith("dilations_large_count_include_pad_is_1_ceil_mode_is_True")


CASES = list(collect())


def test_every_operator_has_cases():
    assert {case.model.graph.node[0].op_type for case in CASES} == OPERATORS


@cases(lambda case: is_window(case) and not counts_an_overhang(case))
def test_window(run, case):
    check(run, case)


@cases(counts_an_overhang)
def test_an_overhang_is_left_out_as_in_onnx_runtime(run, case):
    assert_match(run(case.model, inputs_of(case)), oracle(case.model, inputs_of(case)))


@cases(lambda case: not is_window(case) and not refusal_of(case))
def test_other(run, case):
    check(run, case)


@cases(refusal_of)
def test_refused_by_name(run, case):
    # Only a type that an operator meets is refused after the inputs have been read.
    inputs = inputs_of(case) if "compute" in refusal_of(case) else {"unread": 0}
    assert refusal_of(case) in run(case.model, inputs, status=1)
