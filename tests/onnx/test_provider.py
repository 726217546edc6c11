"""The stand-alone plug-in inside ONNX Runtime, against ONNX Runtime alone."""

import copy
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from graphs import assert_match, oracle, parse, random
from test_nodes import CASES, inputs_of

NAME = "TransomExecutionProvider"


@pytest.fixture(scope="module", autouse=True)
def library(build):
    path = build / "libtransom_provider.so"
    if not path.exists():
        pytest.skip("the build has no execution provider")
    onnxruntime.register_execution_provider_library(NAME, str(path))
    return path


def plugged_in(model, pool=1, **own):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = pool, 4
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == NAME]
    options.add_provider_for_devices(devices, {key: str(value) for key, value in own.items()})
    return onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=0)


def pieces(session):
    """The operators of each piece that Transom has claimed."""
    return sorted(
        sorted(node.op_type for node in piece.get_nodes())
        for piece in session.get_provider_graph_assignment_info()
        if piece.ep_name == NAME
    )


def check(session, model, inputs, tolerance=2e-5):
    outputs = [a.view("u1") if a.dtype == bool else a for a in session.run(None, inputs)]
    assert_match(outputs, oracle(model, inputs), tolerance)


def test_it_links_no_onnx_runtime_and_exports_two_functions(library):
    symbols = subprocess.check_output(["nm", "-Dj", "--defined-only", library], text=True)
    assert symbols.split() == ["CreateEpFactories", "ReleaseEpFactory"]
    needed = subprocess.check_output(["readelf", "-d", library], text=True)
    assert not [name for name in ("onnxruntime", "png", "archive", "python") if name in needed]


def test_it_can_be_unloaded(library, tmp_path):
    model = parse("(float[1,64,40,40] x) => (float[] y)", "y = Conv(x, w)", w=(256, 64, 3, 3))
    onnx.save(model, tmp_path / "model.onnx")
    program = f"""if True:
        import numpy as np, onnxruntime as ort
        for _ in range(2):
            ort.register_execution_provider_library({NAME!r}, {str(library)!r})
            session = ort.InferenceSession("model.onnx", providers=[({NAME!r}, {{"threads": 2}})])
            assert session.get_providers()[0] == {NAME!r}
            session.run(None, {{"x": np.ones((1, 64, 40, 40), np.float32)}})
            del session
            ort.unregister_execution_provider_library({NAME!r})"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, timeout=120)


def test_a_path_through_onnx_runtime_parts_two_pieces():
    model = parse(
        "(float[N,64,H,W] x) => (float[N,64,H,W] y)",
        """a = Conv<pads=[1,1,1,1]>(x, w) b = Tanh(a) around = Atan(b)
           c = Conv<pads=[1,1,1,1]>(around, v) y = Mul(c, b)""",
        w=random(64, 64, 3, 3) / 24,
        v=(64, 64, 3, 3),
    )
    session = plugged_in(model)
    assert pieces(session) == [["Conv", "Mul"], ["Conv", "Tanh"]]
    for shape in [(1, 64, 9, 7), (3, 64, 1, 20), (0, 64, 5, 5)]:
        check(session, model, {"x": random(*shape)})


def test_what_a_branch_reads_counts_as_a_path_and_branches_have_pieces_too():
    model = parse(
        "(float[1,64,12,12] x, bool c) => (float[1,64,12,12] y)",
        """a = Conv<pads=[1,1,1,1]>(x, w)
           chosen = If(c) <
               then_branch = t () => (float[1,64,12,12] p) { p = Conv<pads=[1,1,1,1]>(a, w) },
               else_branch = e () => (float[1,64,12,12] q) { q = Neg(a) }>
           b = Conv<pads=[1,1,1,1]>(chosen, w) y = Mul(a, b)""",
        w=random(64, 64, 3, 3) / 24,
    )
    session = plugged_in(model)
    assert pieces(session) == [["Conv"], ["Conv"], ["Conv", "Mul"]]
    for condition in (True, False):
        check(session, model, {"x": random(1, 64, 12, 12), "c": np.array(condition)})


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        ("y = Conv(x, w)", (2, 64, 1, 1)),
        ("a = MatMul(x, w) y = Relu(a)", (12, 12)),
        ("v = Mul(x, w) y = Conv(x, v)", (64, 1, 1, 1)),
    ],
    ids=["little work", "no convolution", "computed weights"],
)
def test_what_it_would_not_speed_up_is_left(body, weights):
    assert pieces(plugged_in(parse("(float[1,64,12,12] x) => (float[] y)", body, w=weights))) == []


def test_sizes_from_the_data_stay_outside_and_those_from_shapes_come_in():
    model = parse(
        "(float[1,8,L] x, float[1,8,M] other) => (float[] y, float[] picked)",
        """size = Shape(other) real = Cast<to=1>(size) aside = Atan(other) seen = Shape(aside)
           seen_real = Cast<to=1>(seen) most = Max(real, seen_real) sizes = Cast<to=7>(most)
           a = Conv(x, w) y = Resize<mode="linear">(a, , , sizes)
           positive = Greater(y, zero) places = NonZero(positive) rows = Transpose(places)
           found = GatherND(y, rows) picked = Sqrt(found)""",
        w=(8, 8, 3),
        zero=np.float32(0),
    )
    session = plugged_in(model, claim_all=1)
    claimed = sum(pieces(session), [])
    assert {"Conv", "Resize", "Sqrt"} <= set(claimed)
    assert not {"Greater", "Transpose", "GatherND"} & set(claimed)
    for length, other, scale in [(9, 20, 1), (9, 5, 1), (30, 5, 0)]:
        inputs = {"x": scale * random(1, 8, length), "other": random(1, 8, other)}
        check(session, model, inputs, 1e-4)


def test_shapes_that_an_edit_left_stale_do_no_harm():
    model = parse("(float[1,8,9,9] x) => (float[] y)", "a = Conv(x, w) y = Atan(a)", w=(8, 8, 3, 3))
    model = onnx.shape_inference.infer_shapes(model)
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "H"
    session = plugged_in(model, claim_all=1)
    assert pieces(session) == [["Conv"]]
    check(session, model, {"x": random(1, 8, 14, 9)})


@pytest.mark.parametrize("has_free_sizes", [False, True])
def test_no_node_test_is_claimed_and_then_refused(has_free_sizes):
    """Every operator, type and attribute, with all inputs but the first as constants."""
    claimed = 0
    for case in CASES:
        model = copy.deepcopy(case.model)
        graph = model.graph
        if any(not value.type.HasField("tensor_type") for value in [*graph.input, *graph.output]):
            continue
        first, *others = inputs_of(case).items()
        graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in others)
        del graph.input[1:]
        for value in [graph.input[0], *graph.output] if has_free_sizes else []:
            for size in value.type.tensor_type.shape.dim:
                size.Clear()
        try:
            expected = oracle(model, dict([first]))
        except Exception:  # ONNX Runtime has no kernel for it.
            continue
        session = plugged_in(model, claim_all=1)
        if pieces(session):
            claimed += 1
            for ours, theirs in zip(session.run(None, dict([first])), expected, strict=True):
                tolerance = 2e-3 if theirs.dtype == np.float16 else 1e-4
                np.testing.assert_allclose(ours, theirs, tolerance, 1e-5, err_msg=case.name)
    assert claimed > 300


@pytest.mark.parametrize("seed", range(10))
def test_random_graphs_of_ours_and_theirs(seed):
    generator = np.random.default_rng(seed)
    forms = ["Conv<pads=[1,1]>({}, w)", "Atan({})", "Add({}, {})", "Tanh({})", "Mul({}, {})"]
    values, lines = ["x"], []
    for index in range(40):
        operands = generator.choice(values[-6:], 2)
        lines.append(f"v{index} = " + generator.choice(forms).format(*operands))
        values.append(f"v{index}")
    lines.append(f"y = Sum({', '.join(values[1::3])})")
    signature = "(float[N,8,L] x) => (float[N,8,L] y, float[N,8,L] v20)"
    model = parse(signature, " ".join(lines), w=random(8, 8, 3) / 5)
    session = plugged_in(model, claim_all=1)
    assert "Atan" not in sum(pieces(session), []) != []
    check(session, model, {"x": random(2, 8, 11)}, 1e-4)


def test_it_starts_no_threads_and_gives_the_same_bits_on_any():
    model = parse("(float[1,32,H,W] x) => (float[] y)", "y = Conv(x, w)", w=(64, 32, 3, 3))
    feeds = [{"x": random(1, 32, side, side)} for side in (64, 48, 80)]
    expected = [plugged_in(model, threads=1).run(None, feed)[0] for feed in feeds]
    session = plugged_in(model, pool=3, threads=3)
    assert pieces(session) == [["Conv"]]
    before = len(os.listdir("/proc/self/task"))
    session.run(None, feeds[0])
    assert len(os.listdir("/proc/self/task")) <= before
    with ThreadPoolExecutor(3) as callers:
        results = list(callers.map(lambda feed: session.run(None, feed)[0], feeds * 4))
    for result, wanted in zip(results, expected * 4, strict=True):
        np.testing.assert_array_equal(result, wanted)


def test_failures_come_back_as_statuses():
    model = parse("(float[1,8,H,W] x) => (float[] y)", "y = Conv(x, w)", w=(8, 8, 3, 3))
    session = plugged_in(model, claim_all=1)
    with pytest.raises(Exception, match="Transom, node 'y' .Conv."):
        session.run(None, {"x": random(1, 8, 1, 1)})
    check(session, model, {"x": random(1, 8, 3, 3)})
    for option, words in [({"treads": 1}, "no 'treads'"), ({"threads": 0}, "positive")]:
        with pytest.raises(Exception, match=words):
            plugged_in(model, **option)
