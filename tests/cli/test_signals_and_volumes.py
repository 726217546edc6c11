"""What typed numbers, shapes and arrays stand for, where a call has one spatial axis or three."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F


@pytest.mark.parametrize(
    ("call", "given", "shape"),
    [
        ("MaxPool1d(1)", "1 2 3 4", (1, 1, 4)),
        ("MaxPool1d(1)", "1; 2; 3; 4", (1, 1, 4)),
        ("MaxPool1d(1)", "1 2 3; 4 5 6", (1, 2, 3)),
        ("MaxPool1d(1)", "1 2 3 | 4 5 6", (1, 2, 3)),
        ("MaxPool1D(1)", "1 2 3 4", (1, 4, 1)),
        ("MaxPool1D(1)", "1 2; 3 4; 5 6", (1, 3, 2)),
        ("MaxPool3d(1)", "2x3x4", (1, 1, 2, 3, 4)),
        ("MaxPool3D(1)", "2x3x4", (1, 2, 3, 4, 1)),
        ("MaxPool3D(1)", "1 2 | 5 6; 3 4 | 7 8", (1, 2, 2, 2, 1)),
        ("ReLU(); MaxPool1d(1)", "1 2 3 4", (1, 1, 4)),
        ("nn.Upsample(scale_factor=1, mode='linear')", "1 2 3 4", (1, 1, 4)),
    ],
)
def test_numbers_without_a_batch_are_one_sample(command, tmp_path, call, given, shape):
    command("run", call, given, "-o", "y.npy")
    assert np.array_equal(np.load(tmp_path / "y.npy"), np.arange(np.prod(shape)).reshape(shape) + 1)


@pytest.mark.parametrize(("sizes", "window"), [((9,), (3,)), ((4, 5, 6), (2, 3, 1))])
def test_a_bare_array_is_a_signal_a_volume_or_a_filter(command, tmp_path, sizes, window):
    x, w = torch.randn(sizes), torch.randn(window)
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "w.npy", w)
    name = f"conv{len(sizes)}d"
    expected = getattr(F, name)(x[None, None], w[None, None])
    for call in (f"F.{name}(x, w)", f"tf.nn.{name}(x, w, 1, 'VALID')"):
        command("run", call, "x.npy", "--weights", "w.npy", "-o", "y.npy")
        result = np.load(tmp_path / "y.npy")
        np.testing.assert_allclose(result.reshape(expected.shape), expected, atol=1e-5)


def test_a_volume_is_printed_plane_by_plane(command):
    assert (
        command("run", "MaxPool3d((1, 2, 1))", "2x2x2").stdout == "plane 0:\n3 4\n\nplane 1:\n7 8\n"
    )


def test_batches_are_cut_along_a_batch_axis_alone(command, tmp_path):
    np.save(tmp_path / "x.npy", x := torch.randn(3, 2, 8))
    command("run", "nn.MaxPool1d(2)", "x.npy", "--batch-size", 2, "-o", "y.npy")
    assert np.array_equal(np.load(tmp_path / "y.npy"), F.max_pool1d(x, 2))
    done = command("run", "nn.MaxPool3d(2)", "4x4x4x4", "--batch-size", 2, status=1)
    assert "needs a batch axis" in done.stderr


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("before", ["", "nn.Identity(); "])
def test_instance_norm_takes_one_sample(command, tmp_path, axes, before):
    x, weight, bias = torch.randn(3, *[4] * axes), torch.randn(3), torch.randn(3)
    np.save(tmp_path / "x.npy", x)
    np.savez(tmp_path / "w.npz", **{"1.weight": weight, "1.bias": bias})
    call = f"{before}nn.InstanceNorm{axes}d(3, affine=True)"
    command("run", call, "x.npy", "-o", "y.npy", *(["--weights", "w.npz"] if before else []))
    expected = F.instance_norm(x[None], **({"weight": weight, "bias": bias} if before else {}))
    np.testing.assert_allclose(np.load(tmp_path / "y.npy").squeeze(), expected[0], atol=1e-5)


def test_a_volume_is_sent_to_npy(command):
    assert ".npy" in command("run", "nn.MaxPool3d(1)", "2x2x2", "-o", "y.txt", status=1).stderr
