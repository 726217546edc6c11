"""Models under transom.torch.accelerate, against the same models without it."""

import copy
import functools
import gc
import os
import pickle
import random
import runpy
import socket
import subprocess
import sys
import weakref
from pathlib import Path
from unittest import mock

import pytest

from transom.torch import accelerate, restore, skipped_layers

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


@pytest.mark.parametrize("seed", range(4))
def test_any_strides_give_pytorchs_memory_format(seed):
    draw = random.Random(seed)
    plain = nn.MaxPool2d(1)
    fast = accelerate(copy.deepcopy(plain))
    for _ in range(100):
        x = torch.randn([draw.randint(1, 4) for _ in range(4)]).permute(draw.sample(range(4), 4))
        x = x[tuple(slice(None, None, draw.randint(1, 2)) for _ in range(4))]
        for form in (torch.contiguous_format, torch.channels_last):
            assert fast(x).is_contiguous(memory_format=form) == (
                plain(x).is_contiguous(memory_format=form)
            ), (x.shape, x.stride())


def layers_for(axes):
    def make(name, *arguments, **keywords):
        return getattr(nn, f"{name}{axes}d")(*arguments, **keywords)

    return [
        make("Conv", 4, 4, 3, padding="same", padding_mode="circular"),
        make("ConvTranspose", 4, 4, 3, 2, 1, 1, groups=2),
        make("MaxPool", 3, 2, 1, ceil_mode=True),
        make("AvgPool", 3, 1, 1, count_include_pad=False),
        make("AdaptiveMaxPool", 3),
        make("AdaptiveAvgPool", 2),
    ]


@pytest.mark.parametrize("axes", [1, 3])
def test_signals_and_volumes_give_pytorchs_outputs_and_gradients(axes):
    class Unpooled(nn.Module):
        def __init__(self):
            super().__init__()
            self.pool = getattr(nn, f"MaxPool{axes}d")(2, return_indices=True)
            self.unpool = getattr(nn, f"MaxUnpool{axes}d")(2)

        def forward(self, x):
            return self.unpool(*self.pool(x), output_size=x.shape)

    torch.manual_seed(0)
    plain = nn.Sequential(Unpooled(), *layers_for(axes))
    fast = accelerate(copy.deepcopy(plain))
    x = torch.randn(2, 4, *(7, 6, 5)[:axes], requires_grad=True)
    results = []
    for model in (fast, plain):
        y = model(x)
        results.append([y, *torch.autograd.grad(y.square().sum(), [x, *model.parameters()])])
    torch.testing.assert_close(*results)
    assert not skipped_layers(fast) and not pytorchs_window_operators(fast, x)
    assert pytorchs_window_operators(restore(fast), x)


@pytest.mark.parametrize("axes", [1, 3])
@pytest.mark.parametrize("needs_gradient", [False, True])
def test_signals_and_volumes_have_pytorchs_strides(axes, needs_gradient):
    batch = torch.randn(2, *(7, 6, 5)[:axes], 4, requires_grad=needs_gradient).movedim(-1, 1)
    for plain in layers_for(axes):
        if hasattr(plain, "padding_mode"):
            plain = type(plain)(4, 4, 3)
        fast = accelerate(copy.deepcopy(plain))
        for x in (batch, batch.contiguous(), batch[0], batch[..., 1:]):
            torch.testing.assert_close(fast(x), plain(x), check_stride=True, msg=f"{plain}")


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_instance_norms_take_the_quicker_way_only_without_gradients(axes):
    def uses_group_norm(layer, x):
        with mock.patch.object(torch, "group_norm", wraps=torch.group_norm) as group_norm:
            layer(x)
        return group_norm.called

    torch.manual_seed(0)
    kind = getattr(nn, f"InstanceNorm{axes}d")
    x = (torch.randn(2, *(7, 6, 5)[:axes], 4) + 3).movedim(-1, 1)
    for plain in (kind(4), kind(4, 0.1, affine=True), kind(4, track_running_stats=True).eval()):
        for parameter in plain.parameters():
            nn.init.normal_(parameter)
        fast = accelerate(copy.deepcopy(plain))
        with torch.no_grad():
            for input in (x, x.contiguous(), x[0]):
                torch.testing.assert_close(fast(input), plain(input), check_stride=True)
            assert uses_group_norm(fast, x) != plain.track_running_stats
            assert torch.equal(torch.jit.script(fast)(x), plain(x))
        assert not uses_group_norm(fast, x.clone().requires_grad_())
        with torch.no_grad():
            assert not uses_group_norm(accelerate(fast, exact=True), x)
        assert not skipped_layers(plain)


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
    types = list(map(type, model.modules()))
    parts, text = [*model.modules(), *model.parameters()], repr(model)
    state = copy.deepcopy(model.state_dict())
    assert accelerate(accelerate(model)) is model
    assert list(map(id, parts)) == list(map(id, [*model.modules(), *model.parameters()]))
    assert repr(model) == text and list(map(type, model.modules())) == types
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
    expected = model(x)
    assert torch.equal(accelerate(model)(x), expected) and torch.equal(restore(model)(x), expected)


@pytest.mark.parametrize("kind", [Doubled, Centred])
def test_a_class_that_is_assigned_later_computes(kind, x):
    plain = nn.Conv2d(3, 4, 3)
    fast = accelerate(copy.deepcopy(plain))
    plain.__class__ = fast.__class__ = kind
    assert torch.equal(fast(x), plain(x))


def test_skipped_layers_are_named_with_reasons():
    model = nn.Sequential(
        nn.Conv2d(3, 3, 1),
        nn.ReLU(),
        Doubled(3, 3, 1),
        nn.Sequential(Centred(3, 3, 1), nn.FractionalMaxPool3d(2, 1), nn.LPPool2d(2, 2)),
        nn.Conv2d(3, 3, 1).double(),
        torch.jit.script(nn.MaxPool2d(2)),
        nn.LazyConv2d(3, 1),
    )
    assert skipped_layers(model)["0"] == "it is not accelerated"
    assert skipped_layers(accelerate(model)) == {
        "2": "it has its own forward",
        "3.0": "it has its own _conv_forward",
        "3.1": "accelerate does not cover its class",
        "3.2": "accelerate does not cover its class",
        "4": "its parameters are not plain float32 tensors on the CPU",
        "5": "it is TorchScript",
    }


def test_restore_leaves_nothing_behind(x):
    model = EveryLayer()
    saved, expected = pickle.dumps(model), model(x)
    names = [set(vars(layer)) for layer in model.modules()]
    twin = copy.deepcopy(accelerate(model))
    assert restore(restore(model)) is model and torch.equal(model(x), expected)
    assert [set(vars(layer)) for layer in model.modules()] == names
    assert b"transom." not in pickle.dumps(model) + saved
    assert not pytorchs_window_operators(twin, x)
    assert pytorchs_window_operators(restore(twin), x)


def test_restore_reaches_inside_another_tools_wrapper(x):
    layer = accelerate(nn.Conv2d(3, 4, 3))
    inner = layer.forward
    layer.forward = wrapper = lambda input: -inner(input)
    assert accelerate(layer).forward is wrapper and not pytorchs_window_operators(layer, x)
    assert restore(layer).forward is wrapper and pytorchs_window_operators(layer, x)


def test_a_wrapped_forward_is_pickled_with_its_layer(x):
    layer = accelerate(nn.Conv2d(3, 4, 3))
    layer.forward = functools.partial(layer.forward)
    twin, expected = pickle.loads(pickle.dumps(layer)), layer(x)
    nn.init.zeros_(layer.weight)
    assert torch.equal(twin(x), expected) and not pytorchs_window_operators(twin, x)


def test_exact_gives_whole_numbers_forwards_and_backwards():
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1, bias=False))
    plain[0].weight.data = torch.randint(-99, 100, (64, 64, 3, 3)).float()
    x = torch.randint(-9, 10, (4, 64, 28, 28)).float().requires_grad_()

    def results(model):
        y = model(x.to(model[0].weight.dtype))
        gradients = torch.autograd.grad(y, [x, model[0].weight], x.detach().to(y.dtype))
        return [tensor.double() for tensor in (y, *gradients)]

    fast = copy.deepcopy(accelerate(accelerate(copy.deepcopy(plain)), exact=True))
    assert all(map(torch.equal, results(fast), results(plain.double())))
    with pytest.raises(TypeError, match="exact must be True or False, but is 'no'"):
        accelerate(fast, exact="no")


@pytest.mark.skipif(torch.__version__ < "2.13", reason="its layers refer to themselves")
def test_a_dropped_model_is_freed_at_once(x):
    model = accelerate(nn.Sequential(nn.Conv2d(3, 4, 3)))
    model(x)
    weight = weakref.ref(model[0].weight)
    gc.disable()
    try:
        del model
        assert weight() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("duplicate", [copy.copy, lambda m: m._replicate_for_data_parallel()])
def test_shallow_copies_and_replicas_use_what_they_are_given(duplicate, x):
    original = accelerate(nn.Conv2d(3, 4, 3))
    other = nn.Conv2d(3, 4, 3, stride=2)
    twin = duplicate(duplicate(original))
    twin._parameters, twin.stride = other._parameters, other.stride
    torch.testing.assert_close(twin(x), other(x))
    assert not pytorchs_window_operators(twin, x) and original(x).shape == (2, 4, 7, 9)


def test_layers_that_version_0_1_pickled_still_open(x):
    layer = nn.Conv2d(3, 4, 3)
    saved = pickle.dumps(layer, 2).replace(b"torch.nn.modules.conv\n", b"transom._layers\n")
    assert b"transom._layers" in saved and torch.equal(pickle.loads(saved)(x), layer(x))


def test_errors_keywords_and_odd_calls_are_pytorchs(x):
    layer = accelerate(nn.Conv2d(4, 4, 3))
    with pytest.raises(RuntimeError, match="to have 4 channels"):
        layer(x)
    with pytest.raises(TypeError, match="missing 1 required positional argument"):
        layer()
    pool = accelerate(nn.MaxPool2d(2))
    assert not pytorchs_window_operators(lambda x: pool(input=x), x.requires_grad_())
    assert accelerate(nn.AdaptiveAvgPool2d(0))(x).shape == (2, 3, 0, 0)


def test_weights_of_a_tensor_subclass_keep_their_meaning(x):
    class Negating(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            result = super().__torch_function__(function, types, args, kwargs)
            return -result if function is torch.conv2d else result

    layer = nn.Conv2d(3, 4, 3)
    expected = -layer(x)
    layer.weight = nn.Parameter(layer.weight.detach().as_subclass(Negating))
    assert torch.equal(accelerate(layer)(x), expected)


def test_an_old_pytorch_is_refused_by_name(run_python):
    message = run_python("""
        import torch, transom
        torch.__version__ = "2.3.1+cpu"
        try:
            transom.torch.accelerate(torch.nn.ReLU())
        except ImportError as error:
            print(error)
    """)
    assert message.endswith("need PyTorch 2.4 or later, but this is 2.3.1+cpu")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_stay_accelerated_and_have_their_own_weights(duplicate, x):
    model = accelerate(EveryLayer())
    twin, expected = duplicate(model), model(x)
    nn.init.zeros_(model.first[2].weight)
    assert torch.equal(twin(x), expected) and not pytorchs_window_operators(twin, x)


def test_lazy_and_parametrized_layers(x):
    plain = nn.Sequential(nn.Conv2d(3, 4, 3))
    fast = copy.deepcopy(plain)
    for model in (plain, fast):
        nn.utils.parametrizations.weight_norm(model[0])
    accelerate(fast)
    torch.testing.assert_close(fast(x), plain(x))
    assert pytorchs_window_operators(plain, x) and not pytorchs_window_operators(fast, x)
    twin = copy.deepcopy(fast)
    twin[0].parametrizations.weight.original0.data.zero_()
    assert not twin(x).std((0, 2, 3)).any() and not pytorchs_window_operators(twin, x)
    assert all(parameter.grad.any() for parameter in fast.parameters())
    nn.utils.parametrize.remove_parametrizations(fast[0], "weight")
    torch.testing.assert_close(fast(x), plain(x))
    lazy = accelerate(nn.LazyConv2d(4, 3))
    lazy(x)
    assert not pytorchs_window_operators(lazy, x) and not pytorchs_window_operators(fast, x)


def test_other_types_and_devices_get_pytorchs_operators(x):
    plain = nn.Sequential(nn.Conv2d(3, 4, 3), nn.MaxPool2d(2))
    fast = accelerate(copy.deepcopy(plain))
    with torch.autocast("cpu"):
        assert torch.equal(fast(x), plain(x))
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


@pytest.mark.parametrize("records", [False, True])
def test_large_volumes_change_their_layout_as_in_pytorch(records):
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Conv3d(5, 7, 2), nn.InstanceNorm3d(7), nn.Conv3d(7, 3, 2))
    plain = plain.to(memory_format=torch.channels_last_3d)
    x = torch.randn(2, 5, 29, 31, 33, requires_grad=records)
    with torch.set_grad_enabled(records):
        ours, theirs = accelerate(copy.deepcopy(plain))(x), plain(x)
    torch.testing.assert_close(ours, theirs, check_stride=True, atol=2e-5, rtol=0)
    if records:
        gradients = (torch.autograd.grad(y.square().sum(), x)[0] for y in (ours, theirs))
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)
