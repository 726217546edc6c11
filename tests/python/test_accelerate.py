"""Models under transom.torch.accelerate, against the same models without it."""

import copy
import os
import pickle
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from transom.torch import accelerate

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.* is deprecated")


class Pointwise(nn.Conv2d):
    def __init__(self, channels):
        super().__init__(channels, channels, 1)


class Doubled(nn.Conv2d):
    def forward(self, input):
        return 2 * super().forward(input)


class Centred(nn.Conv2d):
    def _conv_forward(self, input, weight, bias):
        return super()._conv_forward(input, weight - weight.mean(), bias)


class EveryLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(
            nn.Conv2d(3, 8, (3, 2), padding="same", padding_mode="reflect"),
            nn.ReLU(inplace=True),
            Pointwise(8),
            nn.Conv2d(8, 8, 3, 1, 2, 2, groups=4, bias=False),
        )
        self.pool = nn.MaxPool2d(3, 2, 1, ceil_mode=True, return_indices=True)
        self.unpool = nn.MaxUnpool2d(3, 2, 1)
        self.up = nn.ConvTranspose2d(8, 4, 3, 2, 1, groups=2)
        self.last = nn.Sequential(
            nn.AvgPool2d(3, 2, 1, count_include_pad=False),
            nn.AdaptiveMaxPool2d((5, None)),
            nn.AdaptiveAvgPool2d(3),
        )

    def forward(self, x):
        x = self.unpool(*self.pool(self.first(x)), output_size=x.shape[-2:])
        return self.last(self.up(x, output_size=(18, 21)))


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(2, 3, 9, 11)


def pytorchs_window_operators(model, x):
    """The names of those that a forward and backward pass uses."""
    names = set()

    class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            names.add(str(operator))
            return operator(*args, **kwargs or {})

    with Recorder():
        model(x).sum().backward()
    return {name for name in names if "convolution" in name or "pool" in name}


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_outputs_and_gradients_are_pytorchs(memory_format, x):
    plain = EveryLayer().to(memory_format=memory_format)
    fast = accelerate(copy.deepcopy(plain))
    results = []
    for model in (fast, plain):
        y = model(x.requires_grad_())
        results.append([y, *torch.autograd.grad(y.square().sum(), [x, *model.parameters()])])
    torch.testing.assert_close(*results)
    assert results[0][0].is_contiguous(memory_format=memory_format)
    assert pytorchs_window_operators(plain, x) and not pytorchs_window_operators(fast, x)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("channels", [1, 3])
def test_results_have_pytorchs_strides_so_that_later_views_work(channels, memory_format):
    pictures = torch.randn(2, 6, 7, channels)
    batch, one = pictures.permute(0, 3, 1, 2), pictures[0].permute(2, 0, 1)
    for plain in (nn.Conv2d(channels, 4, 3), nn.ConvTranspose2d(channels, 4, 3), nn.MaxPool2d(2)):
        fast = accelerate(copy.deepcopy(plain.to(memory_format=memory_format)))
        for x in (batch, batch.mT, batch.clone(memory_format=torch.contiguous_format), one[None]):
            torch.testing.assert_close(fast(x), plain(x), check_stride=True)
        torch.testing.assert_close(fast(one), plain(one))
        assert fast(one).is_contiguous()


def test_gradients_for_each_sample(x):
    def gradients(model):
        def loss(parameters, picture):
            return torch.func.functional_call(model, parameters, picture[None]).square().sum()

        per_sample = torch.func.vmap(torch.func.grad(loss), (None, 0))
        return per_sample(dict(model.named_parameters()), x)

    plain = nn.Sequential(nn.Conv2d(3, 4, 3), nn.MaxPool2d(2))
    fast = accelerate(copy.deepcopy(plain).to(memory_format=torch.channels_last))
    torch.testing.assert_close(gradients(fast), gradients(plain))


def test_the_model_keeps_its_layers_parameters_hooks_and_state(x):
    model = EveryLayer()
    calls = []
    model.up.register_forward_hook(lambda *_: calls.append("forward"))
    model.up.register_full_backward_hook(lambda *_: calls.append("backward"))
    parts, text = [*model.modules(), *model.parameters()], repr(model)
    state = copy.deepcopy(model.state_dict())
    assert accelerate(accelerate(model)) is model
    assert list(map(id, parts)) == list(map(id, [*model.modules(), *model.parameters()]))
    assert repr(model) == text and isinstance(model.first[2], Pointwise)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    model(x).sum().backward()
    assert calls == ["forward", "backward"]


def test_a_bare_layer_and_what_is_no_module(x):
    layer = nn.Conv2d(3, 4, 3)
    assert accelerate(layer) is layer and not pytorchs_window_operators(layer, x)
    with pytest.raises(TypeError, match="accelerate: module must be a torch.nn.Module"):
        accelerate(layer.state_dict())


def test_layers_that_compute_in_their_own_way_are_left_alone(x):
    patched = nn.MaxPool2d(2)
    patched.forward = torch.neg
    model = nn.Sequential(Doubled(3, 3, 1), Centred(3, 3, 1), patched)
    types, expected = list(map(type, model)), model(x)
    assert list(map(type, accelerate(model))) == types and torch.equal(model(x), expected)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_stay_accelerated_and_have_their_own_weights(duplicate, x):
    model = accelerate(EveryLayer())
    twin, expected = duplicate(model), model(x)
    nn.init.zeros_(model.first[2].weight)
    assert torch.equal(twin(x), expected) and not pytorchs_window_operators(twin, x)


def test_lazy_and_parametrized_layers(x):
    plain = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 4, 3)))
    fast = accelerate(copy.deepcopy(plain))
    torch.testing.assert_close(fast(x), plain(x))
    assert pytorchs_window_operators(plain, x) and not pytorchs_window_operators(fast, x)
    assert all(parameter.grad.any() for parameter in fast.parameters())
    nn.utils.parametrize.remove_parametrizations(fast[0], "weight")
    torch.testing.assert_close(fast(x), plain(x))
    lazy = accelerate(nn.LazyConv2d(4, 3))
    lazy(x)
    assert not pytorchs_window_operators(lazy, x) and not pytorchs_window_operators(fast, x)


def test_other_types_devices_and_graph_recorders_get_pytorchs_operators(x):
    plain = nn.Sequential(nn.Conv2d(3, 4, 3), nn.MaxPool2d(2))
    fast = accelerate(copy.deepcopy(plain))
    with torch.autocast("cpu"):
        assert torch.equal(fast(x), plain(x))
    for recorded in (
        torch.jit.trace(fast, -x),
        torch.fx.symbolic_trace(fast),
        torch.fx.experimental.proxy_tensor.make_fx(fast)(-x),
        torch.export.export(fast, (-x,)).module(),
        torch.compile(fast, backend="eager", fullgraph=True),
    ):
        assert torch.equal(recorded(x), plain(x))
    assert torch.equal(fast.double()(x.double()), plain.double()(x.double()))
    assert fast.float().to("meta")(x.to("meta")).shape == (2, 4, 3, 4)


def test_two_processes_under_torchrun_train_as_one_does(tmp_path):
    script = str(Path(__file__).with_name("train_distributed.py"))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    done = subprocess.run(
        [*torchrun, "--master-addr=127.0.0.1", f"--master-port={port}", script, tmp_path],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0 and "strides do not match" not in done.stderr, done.stderr
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, runpy.run_path(script)["train"]())


def test_padding_that_is_assigned_later_has_pytorchs_effect():
    layer = nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect")
    layer.padding = (2, 2)
    x = torch.randn(1, 2, 8, 8)
    expected = layer(x)
    torch.testing.assert_close(accelerate(layer)(x), expected)
