"""Gradients of transom.torch, against PyTorch's autograd and against finite differences."""

import functools
import random

import numpy as np
import pytest

import transom
import transom.torch as T

torch = pytest.importorskip("torch")
F = torch.nn.functional
make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.* is deprecated")

FORMATS = [torch.contiguous_format, torch.channels_last]
X, W, B = (2, 4, 5, 6), (4, 2, 3, 2), (4,)
SIGNALS, VOLUMES = (2, 4, 7), (2, 4, 4, 5, 3)
W1, W3 = (4, 2, 3), (4, 2, 2, 3, 2)


def padded_conv2d(library, x, w, b, stride, padding, dilation, groups, mode):
    if library is T:
        return T.conv2d(x, w, b, stride, padding, dilation, groups, padding_mode=mode)
    if mode != "zeros":
        x, padding = F.pad(x, [padding[1]] * 2 + [padding[0]] * 2, mode), 0
    return F.conv2d(x, w, b, stride, padding, dilation, groups)


def in_mode(mode):
    return lambda f, x, w, b: padded_conv2d(f, x, w, b, (2, 1), (2, 1), (1, 2), 2, mode)


def pool_and_unpool(f, x, stride=2):
    values, indices = f.max_pool2d(x, 2, stride, return_indices=True)
    return f.max_unpool2d(values, indices, 2, stride, output_size=x.shape[-2:])


def unpooled(axes):
    def call(f, x):
        pair = getattr(f, f"max_pool{axes}d")(x, 2, return_indices=True)
        return getattr(f, f"max_unpool{axes}d")(*pair, 2, output_size=x.shape[-axes:])

    return call


def dropout(f, x):
    if f is T:
        return T.dropout(x, 0.75, seed=3)
    mask = torch.tensor(T.dropout(np.ones(x.shape), 0.75, seed=3).tolist())
    return x * mask.to(x.dtype)


# Each is a call through a library, and the shapes of its tensors.
CASES = {
    **{mode: (in_mode(mode), X, W, B) for mode in ("zeros", "reflect", "replicate", "circular")},
    "same": (lambda f, x, w: f.conv2d(x, w, None, 1, "same", (1, 2), 2), X, W),
    "one image": (lambda f, x, w, b: f.conv2d(x, w, b, groups=2), X[1:], W, B),
    "transposed": (lambda f, x, w, b: f.conv_transpose2d(x, w, b, 2, 1, (1, 0), 2), X, W, B),
    "max": (lambda f, x: f.max_pool2d(x, 3, 2, 1, ceil_mode=True), X),
    "max of one image": (lambda f, x: f.max_pool2d(x, 2, 1, dilation=2), X[1:]),
    "average": (lambda f, x: f.avg_pool2d(x, 3, 2, 1, True, False), X),
    "adaptive max": (lambda f, x: f.adaptive_max_pool2d(x, (3, 4)), X),
    "adaptive average": (lambda f, x: f.adaptive_avg_pool2d(x, (3, None)), X),
    "unpool": (pool_and_unpool, X),
    "dropout": (dropout, X),
    "1-D": (lambda f, x, w, b: f.conv1d(x, w, b, 2, 1, 2, 2), SIGNALS, W1, B),
    "1-D transposed": (lambda f, *t: f.conv_transpose1d(*t, 2, 1, 1, 2), SIGNALS[1:], W1, B),
    "1-D max": (lambda f, x: f.max_pool1d(x, 3, 2, 1, ceil_mode=True), SIGNALS),
    "1-D average": (lambda f, x: f.avg_pool1d(x, 3, 2, 1, True, False), SIGNALS),
    "1-D adaptive": (lambda f, x: f.adaptive_avg_pool1d(f.adaptive_max_pool1d(x, 5), 3), SIGNALS),
    "1-D unpool": (unpooled(1), SIGNALS),
    "3-D": (lambda f, x, w, b: f.conv3d(x, w, b, (2, 1, 1), (1, 0, 1), 1, 2), VOLUMES, W3, B),
    "3-D transposed": (lambda f, *t: f.conv_transpose3d(*t, 2, 1, (1, 0, 1), 2), VOLUMES, W3, B),
    "3-D max": (lambda f, x: f.max_pool3d(x, 3, 2, 1, ceil_mode=True), VOLUMES),
    "3-D average": (lambda f, x: f.avg_pool3d(x, 3, 2, 1, True, False), VOLUMES),
    "3-D adaptive max": (lambda f, x: f.adaptive_max_pool3d(x, (3, None, 2)), VOLUMES),
    "3-D adaptive average": (lambda f, x: f.adaptive_avg_pool3d(x, 2), VOLUMES),
    "3-D unpool": (unpooled(3), VOLUMES),
}
each_case = pytest.mark.parametrize("case", CASES)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def leaves(shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def format_for(rank, memory_format):
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    is_last = memory_format == torch.channels_last
    return formats[rank] if is_last and rank in formats else torch.contiguous_format


def with_ties(shape, memory_format=torch.contiguous_format):
    tensor = torch.randint(-2, 3, shape).float()
    return tensor.contiguous(memory_format=format_for(len(shape), memory_format))


def assert_gradients_match(call, tensors):
    """In float32 against PyTorch in float64, to 2e-5 of the largest value."""
    ours = [tensor.detach().requires_grad_() for tensor in tensors]
    theirs = [tensor.detach().double().contiguous().requires_grad_() for tensor in tensors]
    actual, expected = call(T, *ours), call(F, *theirs)
    gradient = with_ties(expected.shape, random.Random(expected.numel()).choice(FORMATS))
    results = [actual, *torch.autograd.grad(actual, ours, gradient)]
    wanted = [expected, *torch.autograd.grad(expected, theirs, gradient.double())]
    for result, truth in zip(results, wanted, strict=True):
        bound = 2e-5 * max(truth.abs().max().item(), 1)
        torch.testing.assert_close(result.double(), truth, rtol=0, atol=bound)
    return results


@each_case
@pytest.mark.parametrize("memory_format", FORMATS)
def test_gradients_are_pytorchs_and_keep_the_memory_format(case, memory_format):
    call, *shapes = CASES[case]
    tensors = [with_ties(shape, memory_format) for shape in shapes]
    results = assert_gradients_match(call, tensors)
    # Dropout's gradient is elementwise, and lies as the gradient that it was given.
    for result in results[: 1 if case == "dropout" else None]:
        assert result.dim() < 4 or result.is_contiguous(
            memory_format=format_for(result.dim(), memory_format)
        )


@pytest.mark.parametrize("seed", range(60))
def test_random_windows(seed):
    draw = random.Random(seed)
    kernel, stride, dilation = ([draw.randint(1, most) for _ in "hw"] for most in (4, 3, 2))
    padding = [draw.randint(0, size // 2) for size in kernel]
    groups, inputs, outputs = draw.randint(1, 3), draw.choice([1, 3, 17]), draw.choice([1, 2, 20])
    shape = draw.randint(1, 3), groups * inputs, draw.randint(7, 14), draw.randint(7, 14)
    x, b = with_ties(shape, draw.choice(FORMATS)), with_ties([groups * outputs])
    w = with_ties([groups * outputs, inputs, *kernel], draw.choice(FORMATS))
    reversed_w = with_ties([groups * inputs, outputs, *kernel], draw.choice(FORMATS))
    mode = draw.choice(["zeros", "reflect", "replicate", "circular"])
    extra = [draw.randrange(max(pair)) for pair in zip(stride, dilation, strict=True)]
    ceil, count, divisor = draw.random() < 0.5, draw.random() < 0.5, draw.choice([None, 3])
    size = draw.randint(1, 16), draw.randint(1, 16)

    assert_gradients_match(
        lambda f, *t: padded_conv2d(f, *t, stride, padding, dilation, groups, mode), [x, w, b]
    )
    assert_gradients_match(
        lambda f, *t: f.conv_transpose2d(*t, stride, padding, extra, groups, dilation),
        [x, reversed_w, b],
    )
    for call in (
        lambda f, x: f.max_pool2d(x, kernel, stride, padding, dilation, ceil),
        lambda f, x: f.avg_pool2d(x, kernel, stride, padding, ceil, count, divisor),
        lambda f, x: f.adaptive_max_pool2d(x, size),
        lambda f, x: f.adaptive_avg_pool2d(x, size),
        functools.partial(pool_and_unpool, stride=1),
    ):
        assert_gradients_match(call, [x])


def test_a_layer_large_enough_for_winograd_and_its_exact_twin():
    tensors = [with_ties(shape) for shape in ((4, 64, 28, 28), (64, 64, 3, 3), (64,))]
    # Whole numbers would take direct sums.
    learned = [tensor + torch.rand_like(tensor) - 0.5 for tensor in tensors]
    assert_gradients_match(lambda f, *t: f.conv2d(*t, padding=1), learned)
    tensors = [tensor.requires_grad_() for tensor in tensors]
    gradient = with_ties(tensors[0].shape)
    ours = torch.autograd.grad(T.conv2d(*tensors, padding=1, exact=True), tensors, gradient)
    theirs = torch.autograd.grad(F.conv2d(*tensors, padding=1), tensors, gradient)
    assert all(map(torch.equal, ours, theirs))


@each_case
def test_first_and_second_derivatives_by_finite_differences(case):
    call, *shapes = CASES[case]
    function, tensors = functools.partial(call, T), leaves(shapes)
    assert torch.autograd.gradcheck(function, tensors, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, tensors, check_fwd_over_rev=True, fast_mode=True)


@each_case
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_the_transforms_of_torch_func(case):
    call, *shapes = CASES[case]
    x, *rest = (tensor.detach() for tensor in leaves(shapes))
    samples = torch.randn(3, *x.shape, dtype=x.dtype)
    everything = tuple(range(len(shapes)))

    def transformed(library):
        def loss(*tensors):
            return call(library, *tensors).sin().sum()

        gradients = torch.func.grad(loss, everything)
        return (
            torch.func.vmap(lambda x: call(library, x, *rest))(samples),
            torch.func.vmap(lambda x: gradients(x, *rest))(samples),
            torch.func.jvp(gradients, (x, *rest), (samples[0], *rest)),
        )

    torch.testing.assert_close(transformed(T), transformed(F))


@each_case
def test_autocast_gives_pytorchs_types_and_values(case):
    call, *shapes = CASES[case]
    # Sums of these stay below 256, and so are exact in bfloat16.
    tensors = [with_ties(shape).requires_grad_() for shape in shapes]
    for first in (tensors[0], tensors[0].detach().bfloat16().requires_grad_()):
        arguments = [first, *tensors[1:]]
        with torch.autocast("cpu", torch.bfloat16):
            results = [call(library, *arguments) for library in (T, F)]
            with torch.no_grad():
                assert torch.equal(call(T, *arguments), results[0])
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), arguments) for y in results))


@pytest.mark.parametrize("wanted", ["input", "weight", "bias"])
def test_only_the_needed_gradient_is_computed(wanted, monkeypatch):
    asked = []
    resolve = transom._loader.core.torch_conv_gradients

    class Recorder:
        def __init__(self, *arguments):
            self.gradients = resolve(*arguments)

        def __getattr__(self, name):
            return lambda *tensors: asked.append(name) or getattr(self.gradients, name)(*tensors)

    monkeypatch.setattr(transom._loader.core, "torch_conv_gradients", Recorder)
    tensors = {"input": torch.randn(X), "weight": torch.randn(W), "bias": torch.randn(B)}
    tensors[wanted].requires_grad_()
    T.conv2d(**tensors, groups=2).sum().backward()
    assert asked == [f"of_{wanted}"]


def test_weights_that_are_no_tensors(images, weight):
    x = torch.from_numpy(images).requires_grad_()
    expected = torch.autograd.grad(F.conv2d(x, torch.from_numpy(weight)).sum(), x)
    for form in (weight, weight.tolist(), weight.astype(">f4")):
        torch.testing.assert_close(torch.autograd.grad(T.conv2d(x, form).sum(), x), expected)


def test_changes_in_place():
    x, w = leaves([X, W])
    for call in (lambda f: f.conv2d(x, w, groups=2), lambda f: f.max_pool2d(x, 2)):
        torch.testing.assert_close(*(torch.autograd.grad(call(f).relu_().sum(), x) for f in (T, F)))
    hidden = x * 1
    assert T.dropout(hidden, inplace=True, seed=1) is hidden
    assert torch.equal(torch.autograd.grad(hidden.sum(), x)[0], (hidden != 0) * 2.0)
    loss = T.conv2d(x, w, groups=2).sum()
    w.detach().add_(1)
    with pytest.raises(RuntimeError, match="inplace operation"):
        loss.backward()


def test_an_empty_batch_and_a_gradient_without_memory_give_zeros():
    for batch, after in ((0, torch.sum), (2, lambda y: y.sgn().sum())):
        tensors = leaves([(batch, *X[1:]), W, B], torch.float32)
        loss = after(T.conv2d(*tensors, groups=2)) + after(T.max_pool2d(tensors[0], 2))
        zeros = tuple(map(torch.zeros_like, tensors))
        torch.testing.assert_close(torch.autograd.grad(loss, tensors), zeros)


def test_a_window_of_padding_alone_has_no_gradient():
    x = torch.ones(1, 2, 2, 2, requires_grad=True)
    values, indices = T.max_pool2d(x, 2, 1, 1, 3, return_indices=True)
    assert (indices == -1).all()
    gradient = torch.ones_like(values, requires_grad=True)
    (first,) = torch.autograd.grad(values, x, gradient, create_graph=True)
    assert not first.any() and not torch.autograd.grad(first.sum(), gradient)[0].any()


def test_bad_arguments_get_the_same_error_with_a_gradient():
    for call in (
        lambda x: T.conv2d(x, torch.ones(1, 3, 1, 1)),
        lambda x: T.conv2d(x, None),
        lambda x: T.conv2d(x, torch.ones(1, 4, 1, 1).half()),
        lambda x: T.conv_transpose2d(x, torch.ones(4, 1, 1, 1), torch.ones(2)),
        lambda x: T.max_pool2d(x[0, 0], 2),
        lambda x: T.avg_pool2d(x, 2.5),
    ):
        messages = []
        for needs_gradient in (False, True):
            with pytest.raises((TypeError, ValueError)) as error:
                call(torch.ones(X, requires_grad=needs_gradient))
            messages.append(error.exconly())
        assert messages[0] == messages[1]


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_trace_is_refused_instead_of_freezing_the_result():
    for trace in (torch.jit.trace, torch.func.linearize, lambda f, x: make_fx(f)(x)):
        with pytest.raises(RuntimeError, match="cannot record Transom's operators"):
            trace(lambda x: T.avg_pool2d(x, 2), torch.zeros(X))


def test_forward_mode_inside_forward_mode_is_refused_instead_of_losing_terms():
    hessian = torch.func.jacfwd(torch.func.jacfwd(lambda x: T.conv2d(x, x)))
    with pytest.raises(RuntimeError, match="forward mode inside forward mode"):
        hessian(torch.ones(1, 1, 2, 2))


@pytest.mark.filterwarnings("ignore:Dynamo does not know", "ignore:The .grad attribute")
def test_inside_torch_compile_and_checkpointing():
    def gradients(f, *tensors):
        def block(x, w, b):
            return f.avg_pool2d(pool_and_unpool(f, f.conv2d(x, w, b, groups=2).sin()), 2)

        kept = block(*tensors)
        recomputed = checkpoint(block, *tensors, use_reentrant=False)
        return torch.autograd.grad((kept * recomputed).sum(), tensors)

    tensors = leaves([X, W, B])
    for function in (gradients, torch.compile(gradients, backend="aot_eager")):
        torch.testing.assert_close(function(T, *tensors), gradients(F, *tensors))
