"""PyTorch's own tools give an accelerated model what they give the plain one."""

import copy
import inspect
import io

import pytest

from transom.torch import accelerate

torch = pytest.importorskip("torch")
nn = torch.nn
# PyTorch has deprecated many of these tools, and says so at length.
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(2, 3, 12, 12)


def small_model():
    torch.manual_seed(1)
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 4, 3),
        nn.AdaptiveAvgPool2d(2),
    )


def wider_model():
    return (
        small_model()
        .extend([nn.ConvTranspose2d(4, 4, 3, 2), nn.AvgPool2d(2), nn.AdaptiveMaxPool2d(2)])
        .eval()
    )


def classes(model):
    return [type(layer) for layer in model.modules() if not isinstance(layer, torch.fx.GraphModule)]


def quantised_eagerly(model, x, training):
    from torch.ao import quantization as q

    fuse, prepare = (q.fuse_modules_qat, q.prepare_qat) if training else (q.fuse_modules, q.prepare)
    model = q.QuantWrapper(fuse(model.train(training), ["0", "1", "2"])).train(training)
    choose = q.get_default_qat_qconfig if training else q.get_default_qconfig
    model.qconfig = choose(torch.backends.quantized.engine)
    model = prepare(model)
    model(x)
    return q.convert(model.eval())


def quantised_by_fx(model, x):
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    settings = get_default_qconfig_mapping(torch.backends.quantized.engine)
    model = quantize_fx.prepare_fx(model.eval(), settings, (x,))
    model(x)
    return quantize_fx.convert_fx(model)


@pytest.mark.parametrize(
    "quantise",
    [
        lambda model, x: quantised_eagerly(model, x, training=False),
        lambda model, x: quantised_eagerly(model, x, training=True),
        quantised_by_fx,
    ],
    ids=["after training", "in training", "fx"],
)
def test_quantisation(quantise, x):
    fast, plain = quantise(accelerate(small_model()), x), quantise(small_model(), x)
    assert classes(fast) == classes(plain) and nn.Conv2d not in classes(fast)
    # The ranges that were observed differ by rounding, which may move a result by one level.
    torch.testing.assert_close(fast(x), plain(x), rtol=0, atol=0.02 * plain(x).abs().max().item())


def test_symbolic_tracing(x):
    for plain in (wider_model(), nn.Conv2d(3, 4, 3)):
        ours, theirs = map(torch.fx.symbolic_trace, (accelerate(copy.deepcopy(plain)), plain))
        assert ours.code == theirs.code
        torch.testing.assert_close(ours(x), theirs(x))


def test_fusion(x):
    from torch.fx.experimental.optimization import fuse

    for tool in (fuse, lambda model: torch.ao.quantization.fuse_modules(model, ["0", "1", "2"])):
        fast, plain = tool(accelerate(wider_model())), tool(wider_model())
        assert classes(fast) == classes(plain) and nn.BatchNorm2d not in classes(fast)
        torch.testing.assert_close(fast(x), plain(x))


def scripted(model, x):
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(model), file)
    file.seek(0)
    return torch.jit.load(file)


def made_by_fx(model, x, **options):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(model, **options)(x)


RECORDERS = {
    "script": scripted,
    "trace": torch.jit.trace,
    "make_fx": made_by_fx,
    "make_fx before dispatch": lambda model, x: made_by_fx(model, x, pre_dispatch=True),
    "export": lambda model, x: torch.export.export(model, (x,), strict=False).module(),
    "strict export": lambda model, x: torch.export.export(model, (x,), strict=True).module(),
    "compile": lambda model, x: torch.compile(model, backend="aot_eager", fullgraph=True),
}


@pytest.mark.parametrize("recorder", RECORDERS)
@pytest.mark.parametrize("bare", [False, True], ids=["model", "bare layer"])
def test_recorded_graphs_hold_pytorchs_operators(recorder, bare, x):
    if bare and recorder == "strict export" and torch.__version__ < "2.13":
        pytest.skip("older versions cannot export a root module with a forward of its own")
    plain = nn.Conv2d(3, 4, 3) if bare else wider_model()
    fast = accelerate(copy.deepcopy(plain))
    ours, theirs = (RECORDERS[recorder](model, -x) for model in (fast, plain))
    assert torch.equal(ours(x), theirs(x))
    assert set(ours.state_dict()) == set(theirs.state_dict())


@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_export(dynamo, x, tmp_path):
    pytest.importorskip("onnxscript")
    onnx = pytest.importorskip("onnx")

    def exported(model):
        torch.onnx.export(model, (x,), tmp_path / "model.onnx", dynamo=dynamo, verbose=False)
        graph = onnx.load(tmp_path / "model.onnx").graph
        weights = {tensor.name: tensor.raw_data for tensor in graph.initializer}
        return [(node.op_type, list(node.input)) for node in graph.node], weights

    assert exported(accelerate(wider_model())) == exported(wider_model())


def test_operations_are_counted(x):
    from torch.utils.flop_counter import FlopCounterMode

    def count(model):
        with FlopCounterMode(display=False) as counter:
            model(x).sum().backward()
        return counter.get_total_flops()

    assert count(accelerate(wider_model())) == count(wider_model()) > 0


def test_transforms_that_transoms_functions_refuse(x):
    def results(model):
        hessian = torch.func.jacfwd(torch.func.jacfwd(lambda s: model(s * x).square().sum()))
        return hessian(torch.tensor(1.0)), torch.func.functionalize(model)(x)

    torch.testing.assert_close(results(accelerate(wider_model())), results(wider_model()))


def test_pruning_and_parametrizations_that_come_later(x):
    from torch.nn.utils import parametrizations, prune

    def result(model):
        prune.l1_unstructured(model[0], "weight", 0.5)
        parametrizations.spectral_norm(model[4])
        y = model(x)
        return (
            y,
            torch.autograd.grad(y.square().sum(), list(model.parameters())),
            model.state_dict(),
        )

    fast, plain = result(accelerate(small_model())), result(small_model())
    torch.testing.assert_close(fast, plain, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("axes", [1, 3])
def test_signals_and_volumes_are_scripted_and_compiled(axes):
    layers = {"Conv": (2, 2, 2), "InstanceNorm": (2,), "ConvTranspose": (2, 2, 2), "MaxPool": (2,)}
    plain = nn.Sequential(*(getattr(nn, f"{name}{axes}d")(*a) for name, a in layers.items()))
    fast, x = accelerate(copy.deepcopy(plain)), torch.randn(1, 2, *[5] * axes)
    for model in torch.jit.script(fast), torch.compile(fast, backend="eager", fullgraph=True):
        assert torch.equal(model(x), plain(x))


def test_signatures_are_the_layers_own():
    for fast, plain in zip(accelerate(wider_model()), wider_model(), strict=True):
        assert inspect.signature(fast.forward) == inspect.signature(plain.forward)
