"""Calls whose results fit in no memory, or not under a cap, are refused by naming the limit."""

import resource

import pytest


def cap_at_one_gib():
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))


@pytest.mark.parametrize(
    ("call", "shape", "weights", "limit"),
    [
        ("F.conv2d(x, w, padding=1000000000)", "1x1x5x5", "1x1x3x3", "limit of 2^60 elements"),
        ("F.conv2d(x, w, padding=(1000000000, 0))", "1x1x5x5", "1x1x3x3", "limit of 1.0 GiB"),
        ("F.conv2d(x, w, padding=10000)", "1x1x5x5", "1x1x3x3", "limit of 1.0 GiB"),
        ("F.conv2d(x, w, padding=3000000000)", "1x1x5x5", "1x1x3x3", "at most 2147483647"),
        ("F.conv_transpose2d(x, w, stride=100000000)", "1x1x5x5", "1x1x3x3", "limit of 1.0 GiB"),
        ("F.conv_transpose2d(x, w, dilation=1000000)", "1x1x5x5", "1x1x3x3", "limit of 1.0 GiB"),
        ("F.adaptive_avg_pool2d(x, 1000000)", "1x1x5x5", None, "limit of 1.0 GiB"),
        ("F.adaptive_max_pool2d(x, 2000000000)", "1x1x5x5", None, "limit of 2^60 elements"),
        # Each of the input and the output would fit alone.
        ("F.avg_pool2d(x, 1)", "1x1x12000x12000", None, "limit of 1.0 GiB"),
    ],
)
def test_the_refusal_names_the_limit(command, call, shape, weights, limit):
    extra = ["--weights", weights] if weights else []
    done = command("run", call, shape, *extra, status=1, preexec_fn=cap_at_one_gib, timeout=20)
    assert limit in done.stderr


def test_a_huge_window_with_a_small_result_runs_under_the_cap(command):
    call = "F.max_pool2d(x, 2000000001, padding=1000000000)"
    done = command("run", call, "1x1x5x5", preexec_fn=cap_at_one_gib, timeout=20)
    assert done.stdout.split() == ["25"]
