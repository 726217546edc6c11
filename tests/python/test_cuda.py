"""CUDA tensors, which pass in and out without leaving the GPU."""

import pytest

import transom
import transom.torch as T

torch = pytest.importorskip("torch")
F = torch.nn.functional

pytestmark = pytest.mark.skipif(
    transom.cuda_device_count() == 0 or not torch.cuda.is_available(), reason="needs a GPU"
)


@pytest.fixture
def x(images):
    return torch.from_numpy(images).cuda()


@pytest.fixture
def w(weight):
    return torch.from_numpy(weight).cuda()


def test_results_stay_on_the_gpu_in_the_inputs_memory_format(x, w):
    for memory_format in (torch.contiguous_format, torch.channels_last):
        images = x.to(memory_format=memory_format)
        results = [T.conv2d(images, w), *T.max_pool2d(images, 2, return_indices=True)]
        expected = [F.conv2d(x.cpu(), w.cpu()), *F.max_pool2d(x.cpu(), 2, return_indices=True)]
        for result, values in zip(results, expected, strict=True):
            assert result.device == x.device
            assert result.is_contiguous(memory_format=memory_format)
            assert torch.equal(result.cpu(), values)


def test_work_is_queued_on_the_current_stream(x, w):
    expected = F.conv2d(x.cpu() + 1, w.cpu())
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # Work on any other stream would overtake the addition.
        x += 1
        assert torch.equal(T.conv2d(x, w).cpu(), expected)


def test_freeing_a_result_does_not_wait_for_the_gpu(x):
    with torch.cuda.stream(torch.cuda.Stream()):
        result = T.max_pool2d(x, 2)
        torch.cuda._sleep(10**9)
        del result
        assert not torch.cuda.current_stream().query()


def test_tf32_is_used_only_with_leave():
    x = torch.full((32, 64, 56, 56), 1 + 2**-12, device="cuda")  # TF32 rounds this to 1.
    x, w = x.to(memory_format=torch.channels_last), torch.ones(64, 64, 3, 3, device="cuda")
    assert T.conv2d(x, w).unique().tolist() == [576 * (1 + 2**-12)]
    assert T.conv2d(x, w, allow_tf32=True).unique().tolist() == [576]


def test_another_librarys_array_comes_back_through_dlpack(x):
    class Foreign:
        __dlpack__ = x.__dlpack__
        __dlpack_device__ = x.__dlpack_device__

    assert torch.equal(torch.from_dlpack(T.max_pool2d(Foreign(), 2)), F.max_pool2d(x, 2))


def test_what_a_gpu_cannot_do_is_refused(x, w):
    with pytest.raises(ValueError, match="weight is on cpu, but input is on cuda:0"):
        T.conv2d(x, w.cpu())
    with pytest.raises(ValueError, match="no GPU kernel"):
        T.dropout(x)
