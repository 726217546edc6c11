"""`InferenceSession` beside ONNX Runtime's."""

import json
import threading
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import transom

onnx = pytest.importorskip("onnx")
ort = pytest.importorskip("onnxruntime")

OURS, CPU = "TransomExecutionProvider", "CPUExecutionProvider"
HOSTED = [OURS, CPU] if transom.provider.is_available() else [CPU]
WEIGHTS = np.random.default_rng(0).uniform(-0.1, 0.1, (64, 16, 3, 3)).astype(np.float32)
X = np.random.default_rng(1).uniform(-1, 1, (2, 16, 12, 10)).astype(np.float32)
FEED = {"x": X, "flip": np.array([True, False])}


def model_of(signature, body):
    header = '<ir_version: 9, opset_import: ["" : 19], producer_name: "me", doc_string: "a test">'
    model = onnx.parser.parse_model(f"{header} net {signature} {{ {body} }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    onnx.helper.set_model_props(model, {"character": "a\nß"})
    return model.SerializeToString()


NATIVE = model_of(
    "(float[N,16,?,W] x, bool[2] flip) => (float[N,64,A,B] y, int64[N,1,A,B] best, bool[2] kept)",
    "y = Conv(x, w) best = ArgMax<axis=1>(y) kept = Not(flip)",
)
MIXED = model_of("(float[N,16,H,W] x) => (float[N,64,A,B] y)", "a = Conv(x, w) y = Atan(a)")
# It loads, but Transom ranks no wide integers.
REFUSED_LATE = model_of(
    "(float[N,16,H,W] x) => (int64[] y)",
    "a = Conv(x, w) classes = ArgMax<axis=1>(a) y = ArgMax<axis=2>(classes)",
)


def assert_same(results, expected):
    assert type(results) is list
    for result, wanted in zip(results, expected, strict=True):
        assert (type(result), result.dtype, result.shape) == (
            np.ndarray,
            wanted.dtype,
            wanted.shape,
        )
        assert result.flags.c_contiguous and result.flags.writeable
        assert_allclose(result, wanted, atol=1e-5)


def described(args):
    return [(arg.name, arg.type, arg.shape) for arg in args]


def test_it_describes_a_model_as_onnx_runtime_does():
    ours, theirs = transom.InferenceSession(NATIVE), ort.InferenceSession(NATIVE)
    assert ours.get_providers() == [OURS]
    assert described(ours.get_inputs()) == described(theirs.get_inputs())
    assert described(ours.get_outputs()) == described(theirs.get_outputs())
    assert str(ours.get_inputs()[0]) == str(theirs.get_inputs()[0])
    meta = theirs.get_modelmeta()
    assert vars(ours.get_modelmeta()) == {n: getattr(meta, n) for n in dir(meta) if n[0] != "_"}
    assert isinstance(ours.get_session_options(), ort.SessionOptions)


@pytest.mark.parametrize(
    "signature", ["(float[N,16,H,W] x) => (float[N,C,A,B] y)", "(float[1,16,5,5] x) => (float[] y)"]
)
def test_it_works_out_the_sizes_that_a_file_leaves_open(signature):
    model = model_of(signature, "y = Conv(x, w)")
    expected = described(ort.InferenceSession(model).get_outputs())
    assert described(transom.InferenceSession(model).get_outputs()) == expected


@pytest.mark.parametrize("names", [None, [], ["kept", "y"], ("best", "best")])
@pytest.mark.parametrize(
    "wrap", [np.asfortranarray, np.ndarray.tolist, ort.OrtValue.ortvalue_from_numpy]
)
def test_it_runs_as_onnx_runtime_does(names, wrap):
    feed = {name: wrap(value) for name, value in FEED.items()}
    session = transom.InferenceSession(NATIVE)
    assert_same(session.run(names, feed), ort.InferenceSession(NATIVE).run(names, feed))
    assert session.get_providers() == [OURS]


@pytest.mark.parametrize(
    ("names", "feed"),
    [
        (None, {"x": X}),
        (None, FEED | {"x": X.astype(np.float64)}),
        (None, FEED | {"x": X[0]}),
        (None, FEED | {"x": X[:, :3]}),
        (None, FEED | {"x": 1.5}),
        (None, FEED | {"z": X}),
        (None, FEED | {"x": X[..., :1]}),
        (["z"], FEED),
        ("y", FEED),
    ],
)
def test_a_wrong_call_raises_onnx_runtimes_error_and_changes_nothing(names, feed):
    with pytest.raises(Exception) as expected:
        ort.InferenceSession(NATIVE).run(names, feed)
    session = transom.InferenceSession(NATIVE)
    with pytest.raises(expected.type):
        session.run(names, feed)
    session.run(None, FEED)
    assert session.get_providers() == [OURS]


def test_files(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(MIXED)
    for name in (path, str(path)):
        assert transom.InferenceSession(name).get_providers() == HOSTED
    with pytest.raises(FileNotFoundError):
        transom.InferenceSession(tmp_path / "other (1)")
    # Ultralytics catches this one.
    for damaged in (MIXED[:-100], b"junk"):
        with pytest.raises(ort.capi.onnxruntime_pybind11_state.InvalidProtobuf):
            transom.InferenceSession(damaged)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"providers": [CPU]},
        {"providers": [(CPU, {"arena_extend_strategy": "kSameAsRequested"})]},
        {"providers": [CPU], "provider_options": [{}]},
        {"providers": ort.get_available_providers()},
        {"providers": [(OURS, {"exact": True, "threads": 1})]},
    ],
)
def test_the_cpus_provider_means_transom(arguments, tmp_path):
    options = ort.SessionOptions()
    assert transom.InferenceSession(NATIVE, options, **arguments).get_providers() == [OURS]
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = transom.InferenceSession(MIXED, options, **arguments)
    assert session.get_providers() == HOSTED
    assert session.get_session_options() is options
    # The options are as they were, for a session that wants no Transom.
    plain = ort.InferenceSession(MIXED, options)
    assert plain.get_providers() == [CPU]
    assert_same(session.run(None, {"x": X}), plain.run(None, {"x": X}))
    events = json.loads(Path(session.end_profiling()).read_text())
    assert {event["args"]["provider"] for event in events if event["cat"] == "Node"} == set(HOSTED)


def test_providers_that_cannot_be_had():
    with pytest.warns(UserWarning, match="CUDAExecutionProvider is not available"):
        session = transom.InferenceSession(NATIVE, providers=["CUDAExecutionProvider", CPU])
    assert session.get_providers() == [OURS]
    for providers in ([(CPU, 1)], [(OURS, {"treads": 1})], [(OURS, {"threads": "many"})]):
        with pytest.raises(ValueError, match="provider|treads|threads"):
            session.set_providers(providers)


@pytest.mark.parametrize("kind", [ort.SessionOptions, transom.SessionOptions])
def test_the_count_of_threads_is_passed_on(kind):
    options = kind()
    options.intra_op_num_threads = 3
    assert transom.InferenceSession(NATIVE, options).get_provider_options()[OURS]["threads"] == "3"
    assert transom.InferenceSession(MIXED, options).get_providers() == HOSTED


def test_a_model_that_is_refused_at_its_first_run_moves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "late.onnx").write_bytes(REFUSED_LATE)
    session = transom.InferenceSession("late.onnx", providers=[CPU])
    assert session.get_providers() == [OURS]
    monkeypatch.chdir("/")
    assert_same(session.run(None, {"x": X}), ort.InferenceSession(REFUSED_LATE).run(None, {"x": X}))
    assert session.get_providers() == HOSTED


def test_a_feed_may_replace_an_initializer():
    model = model_of("(float[N,16,H,W] x, float[64,16,3,3] w) => (float[] y)", "y = Conv(x, w)")
    ours, theirs = transom.InferenceSession(model), ort.InferenceSession(model)
    for feed in ({"x": X}, {"x": X, "w": -WEIGHTS}):
        assert_same(ours.run(None, feed), theirs.run(None, feed))
    assert ours.get_providers() == [OURS]


def test_tokens_go_to_onnx_runtime():
    model = model_of("(int64[L] ids) => (float[] y)", "y = Gather(w, ids)")
    session = transom.InferenceSession(model)
    assert session.get_providers() == HOSTED
    assert_array_equal(session.run(None, {"ids": [3, 1]})[0], WEIGHTS[[3, 1]])


def test_run_options_end_a_run():
    session, options = transom.InferenceSession(NATIVE), ort.RunOptions()
    assert len(session.run(None, FEED, options)) == 3
    options.terminate = True
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.Fail, match="terminate"):
        session.run(None, FEED, run_options=options)


def test_the_rarer_methods_are_onnx_runtimes():
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    session = transom.InferenceSession(NATIVE, options)
    expected = session.run(["y"], FEED)
    binding = session.io_binding()
    for name, value in FEED.items():
        binding.bind_cpu_input(name, value)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), expected)
    done, results = threading.Event(), []
    session.run_async(["y"], FEED, lambda got, *_: (results.extend(got), done.set()), None)
    assert done.wait(60)
    assert_same(results, expected)
    assert not hasattr(session, "predict")


def test_it_may_take_onnx_runtimes_own_name(monkeypatch):
    monkeypatch.setattr(ort, "InferenceSession", transom.InferenceSession)
    assert ort.InferenceSession(MIXED, providers=[CPU]).get_providers() == HOSTED


def test_a_build_without_the_plug_in_uses_plain_onnx_runtime(monkeypatch):
    monkeypatch.setattr(transom.provider, "is_available", lambda: False)
    session = transom.InferenceSession(MIXED, providers=[OURS, CPU])
    assert session.get_providers() == [CPU]
    assert_same(session.run(None, {"x": X}), ort.InferenceSession(MIXED).run(None, {"x": X}))


def test_without_onnx_runtime(tmp_path, run_python):
    for name, model in {"native": NATIVE, "mixed": MIXED, "late": REFUSED_LATE}.items():
        (tmp_path / name).write_bytes(model)
    said = run_python(f"""
        import os, sys
        sys.modules["onnxruntime"] = None
        import numpy as np, pytest, transom
        os.chdir({str(tmp_path)!r})
        x = np.ones((1, 16, 3, 3), np.float32)
        session = transom.InferenceSession("native", transom.SessionOptions(1), [{CPU!r}])
        print(session.get_providers(), session.run(["kept"], {{"x": x, "flip": [True, False]}}))
        with pytest.raises(ValueError, match="Invalid rank"):
            session.run(None, {{"x": x[0], "flip": [True, False]}})
        with pytest.raises(ValueError, match="(?s)Atan.*pip install onnxruntime"):
            transom.InferenceSession("mixed")
        with pytest.raises(ValueError, match="int64"):
            transom.InferenceSession("late").run(None, {{"x": x}})
    """)
    assert said == f"['{OURS}'] [array([False,  True])]"


@pytest.mark.parametrize("model", [NATIVE, MIXED], ids=["native", "mixed"])
def test_weights_from_the_options_are_used(model, tmp_path):
    other = ort.OrtValue.ortvalue_from_numpy(2 * WEIGHTS)
    options = ort.SessionOptions()
    options.add_initializer("w", other)
    feed = FEED if model is NATIVE else {"x": X}
    (tmp_path / "a.onnx").write_bytes(model)
    ours = transom.InferenceSession(tmp_path / "a.onnx", options)
    assert ours.get_providers() == [CPU]
    assert_same(ours.run(None, feed), ort.InferenceSession(model, options).run(None, feed))
    assert transom.InferenceSession(NATIVE, ort.SessionOptions()).get_providers() == [OURS]


def test_external_weights_from_the_options_are_used(tmp_path):
    path = tmp_path / "a.onnx"
    onnx.save(onnx.load_from_string(NATIVE), path, save_as_external_data=True)
    other = ort.OrtValue.ortvalue_from_numpy(2 * WEIGHTS)
    options = ort.SessionOptions()
    options.add_external_initializers(["w"], [other])
    (ours,) = transom.InferenceSession(path, options).run(["y"], FEED)
    assert_allclose(ours, 2 * ort.InferenceSession(NATIVE).run(["y"], FEED)[0], atol=1e-5)


def test_a_binding_may_be_made_from_the_session():
    session = transom.InferenceSession(NATIVE)
    binding = ort.IOBinding(session)
    for name, value in FEED.items():
        binding.bind_cpu_input(name, value)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), ort.InferenceSession(NATIVE).run(["y"], FEED))
