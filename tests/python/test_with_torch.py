"""PyTorch's tensors, and living in one process with PyTorch."""

import inspect

import numpy as np
import pytest

import transom
import transom.torch as T

torch = pytest.importorskip("torch")
F = torch.nn.functional
FOR_MODELS = ("accelerate", "restore", "skipped_layers")


@pytest.fixture
def x(images):
    return torch.from_numpy(images)


@pytest.fixture
def w(weight):
    return torch.from_numpy(weight)


def positional(function):
    parameters = inspect.signature(function).parameters.values()
    return [(p.name, p.default) for p in parameters if p.kind != p.KEYWORD_ONLY]


@pytest.mark.parametrize("name", [name for name in T.__all__ if name not in FOR_MODELS])
def test_signatures_are_pytorchs(name):
    # Some of PyTorch's functions are built in, and some only choose between two others.
    theirs = getattr(F, f"{name}_with_indices", getattr(F, name))
    ours = positional(getattr(T, name))
    if inspect.isfunction(theirs):
        assert ours == positional(theirs)
    else:
        text = ", ".join(n if d is inspect.Parameter.empty else f"{n}={d}" for n, d in ours)
        assert f"{name}({text})" in theirs.__doc__


def test_a_tensor_gives_a_tensor_in_its_memory_format(x, w):
    for memory_format in (torch.contiguous_format, torch.channels_last):
        for channels in (1, 3):
            image = x[:, :channels].clone().to(memory_format=memory_format)
            result = T.conv2d(image, w[:, :channels].numpy())
            assert torch.equal(result, F.conv2d(image, w[:, :channels]))
            assert result.is_contiguous(memory_format=memory_format)
    assert isinstance(T.conv2d(x.numpy(), w), np.ndarray)
    assert isinstance(transom.tf.avg_pool(x, 2, 2, "SAME"), torch.Tensor)


def test_views_of_every_kind(x):
    unaligned = torch.frombuffer(bytearray(b"\0" + x.numpy().tobytes()), dtype=x.dtype, offset=1)
    negated = torch.complex(x, x).conj().imag
    assert negated.is_neg()
    for view in (x[1, :, 1::2], x.mT, x[:1].expand(3, -1, -1, -1), x[:0], x.bfloat16(), negated):
        assert torch.equal(T.max_pool2d(view, 2), F.max_pool2d(view, 2))
    assert torch.equal(T.max_pool2d(unaligned.view(x.shape), 2), F.max_pool2d(x, 2))
    huge = torch.ones(1).expand(1, 2**20, 2**20)
    assert T.max_pool2d(huge, 1, stride=2**19).shape == (1, 2, 2)


def test_a_pytorch_without_the_exchange_api(run_python):
    code = """
        import torch, transom
        torch.Tensor.__dlpack_c_exchange_api__ = None
        x, w = torch.arange(20.0).view(1, 1, 4, 5), torch.ones(2, 1, 2, 2)
        result = transom.torch.conv2d(x, w)
        print(torch.equal(result, torch.nn.functional.conv2d(x, w)), result.is_contiguous())
    """
    assert run_python(code) == "True True"


def test_a_gradient_is_never_dropped_silently(x, w):
    parameter = torch.nn.Parameter(w)
    assert T.conv2d(x, parameter).requires_grad
    for image in (x.numpy(), x.tolist()):
        with pytest.raises(ValueError, match="weight requires a gradient"):
            T.conv2d(image, parameter)
    with pytest.raises(ValueError, match="gradient"):
        T.conv2d(x, list(parameter))
    with pytest.raises(ValueError, match="input requires a gradient"):
        transom.tf.avg_pool(parameter, 2, 2, "SAME")
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert torch.equal(T.conv2d(x, parameter), F.conv2d(x, parameter))


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_a_forward_mode_tangent_is_not_dropped_either(x):
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(x, torch.ones_like(x))
        with pytest.raises(ValueError, match="gradient"):
            transom.tf.max_pool(dual, 2, 2, "SAME")


def test_tensors_without_plain_memory_are_refused(x):
    freed = x.clone()
    freed.untyped_storage().resize_(0)
    for tensor in (x.to_sparse(), x.to("meta"), x.bool(), x.cfloat(), freed):
        with pytest.raises(TypeError, match="max_pool2d: input"):
            T.max_pool2d(tensor, 2)


def test_dropout_follows_manual_seed_and_tells_autograd_of_changes(x):
    results = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        results.append(T.dropout(x))
    assert torch.equal(results[0], results[1]) and not torch.equal(results[0], results[2])
    loss = (torch.ones(1, requires_grad=True) * x).sum()
    T.dropout(x, inplace=True)
    with pytest.raises(RuntimeError, match="inplace operation"):
        loss.backward()


@pytest.mark.parametrize("imports", ["torch, transom", "transom, torch"])
def test_the_worker_threads_are_pytorchs(imports, run_python):
    code = f"""
        import os, {imports}
        torch.set_num_threads(2)
        transom.set_num_threads(2)
        x = torch.ones(8, 32, 64, 64)
        torch.nn.functional.max_pool2d(x, 2)
        before = len(os.listdir("/proc/self/task"))
        transom.torch.max_pool2d(x, 2)
        print(len(os.listdir("/proc/self/task")) - before)
    """
    assert run_python(code) == "0"


def test_calls_of_any_size_leave_pytorchs_team_as_it_is(run_python):
    code = """
        import os, torch, transom
        torch.set_num_threads(6)
        x = torch.randn(8, 32, 64, 64)
        expected = torch.nn.functional.max_pool2d(x, 2)
        before = set(os.listdir("/proc/self/task"))
        for threads in (2, 6, 3, 5):
            transom.set_num_threads(threads)
            assert torch.equal(transom.torch.max_pool2d(x, 2), expected)
        torch.nn.functional.max_pool2d(x, 2)
        print(set(os.listdir("/proc/self/task")) == before)
    """
    assert run_python(code) == "True"


def test_each_keeps_its_own_count_of_threads(run_python):
    code = """
        import torch, transom
        usual = transom.get_num_threads()
        torch.set_num_threads(1)
        assert transom.get_num_threads() == usual
        transom.set_num_threads(3)
        x = torch.randn(8, 32, 64, 64)
        assert torch.equal(transom.torch.max_pool2d(x, 2), torch.nn.functional.max_pool2d(x, 2))
        print(torch.get_num_threads(), transom.get_num_threads())
    """
    assert run_python(code) == "1 3"


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_only_a_data_loaders_worker_is_held_to_one_thread(start, run_python, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    code = f"""
        import multiprocessing, torch, transom

        def count(_):
            return transom.get_num_threads()

        if __name__ == "__main__":
            torch.set_num_threads(2)
            transom.set_num_threads(2)
            loader = torch.utils.data.DataLoader(
                [0], num_workers=1, collate_fn=count, multiprocessing_context="{start}", timeout=90)
            with multiprocessing.get_context("fork").Pool(1) as pool:
                print(*loader, *pool.map_async(count, [0]).get(30))
    """
    assert run_python(code) == "1 2"


@pytest.mark.parametrize("parent", ["import transom; layer(x)", "import transom", "pass"])
def test_forked_workers_after_the_parent_used_threads(parent, run_python):
    code = f"""
        import multiprocessing, torch

        def layer(images):
            import transom
            transom.set_num_threads(2)
            return transom.torch.max_pool2d(images, 2)

        def check(_):
            return (layer(x.numpy()) == expected.numpy()).all()

        torch.set_num_threads(2)
        x = torch.randn(4, 32, 128, 128)
        expected = torch.nn.functional.max_pool2d(x, 2)
        {parent}
        loader = torch.utils.data.DataLoader(
            x, batch_size=None, num_workers=2, collate_fn=layer, multiprocessing_context="fork",
            timeout=30)
        assert torch.equal(torch.stack(list(loader)), expected)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(all(pool.map_async(check, range(4)).get(30)))
    """
    assert run_python(code) == "True"
