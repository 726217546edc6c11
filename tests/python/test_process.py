"""The package in a process: importing it, its command, threads and forks."""

import importlib.metadata
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import transom
import transom.torch as T


def test_importing_is_quick_and_brings_no_framework(run_python):
    code = """
        import sys, time
        start = time.process_time()
        import transom
        print(time.process_time() - start)
        transom.torch.max_pool2d([[[1]]], 1)
        assert not {"torch", "tensorflow"} & set(sys.modules)
    """
    assert float(run_python(code)) < 0.2


def test_the_package_has_its_types_and_its_command():
    folder = Path(transom.__file__).parent
    assert (folder / "py.typed").exists() and (folder / "_core.pyi").exists()
    assert transom.__version__ == importlib.metadata.version("transom")
    for module in (transom, transom.tf, transom.torch):
        assert all(getattr(module, name).__doc__ for name in module.__all__)
    command = [Path(sys.executable).parent / "transom", "run", "MaxPool2d(2)", "1x1x2x4"]
    assert subprocess.check_output(command, text=True).split()[-2:] == ["6", "8"]


def test_many_threads_get_the_same_bits():
    random = np.random.default_rng(1)
    w = random.standard_normal((16, 16, 3, 3), np.float32)
    inputs = [random.standard_normal((1, 16, size, 40), np.float32) for size in range(8, 48)]

    def layer(x):
        return T.max_pool2d(T.conv2d(x, w, padding=1), 2).tobytes()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(layer, inputs * 10)) == list(map(layer, inputs)) * 10


def test_the_interpreter_lock_is_released():
    x, w = np.ones((1, 64, 64, 64)), np.ones((64, 64, 5, 5))
    T.conv2d(x[..., :5, :5], w)
    worker = threading.Thread(target=T.conv2d, args=(x, w))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The worker keeps the lock unless it gives it up.
    try:
        worker.start()
        turns = 0
        while worker.is_alive():
            turns += 1
            time.sleep(0.001)
    finally:
        sys.setswitchinterval(interval)
    assert turns > 1


def test_a_program_may_exit_while_daemon_threads_work(run_python):
    code = """
        import threading, time, numpy as np, transom

        def work():
            x = np.ones((1, 8, 32, 32), np.float32)
            while True:
                transom.torch.conv2d(x, x[..., :3, :3])

        for _ in range(4):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.3)
        print("done")
    """
    assert run_python(code) == "done"


def test_a_forked_worker_after_the_parent_used_threads(run_python):
    code = """
        import multiprocessing, numpy as np, transom
        x = np.random.default_rng(1).standard_normal((4, 32, 40, 40), np.float32)

        def work(_):
            result = transom.torch.conv2d(x, x[:, :, :3, :3])
            return result.tobytes(), transom.torch.dropout(x).tobytes()

        transom.set_num_threads(2)
        expected, _ = work(0)
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            results, masks = zip(*pool.map_async(work, range(4), 1).get(60))
        print(set(results) == {expected}, len(set(masks)))
    """
    assert run_python(code) == "True 4"


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one CPU needs no workers")
def test_a_forked_child_starts_workers_of_its_own(run_python):
    code = """
        import multiprocessing, os, numpy as np, transom

        def work(_):
            before = len(os.listdir("/proc/self/task"))
            transom.torch.avg_pool2d(np.ones((8, 32, 64, 64), np.float32), 2)
            return transom.get_num_threads(), len(os.listdir("/proc/self/task")) - before

        transom.set_num_threads(2)
        print(work(0))
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.map_async(work, [0]).get(20)[0])
    """
    assert run_python(code).splitlines() == ["(2, 1)", "(2, 1)"]


def test_a_forked_child_follows_its_own_affinity_mask(run_python, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    code = """
        import multiprocessing, os, transom

        def work(_):
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            return transom.get_num_threads()

        transom.get_num_threads()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.map_async(work, [0]).get(20)[0])
    """
    assert run_python(code) == "1"


def test_the_command_says_what_decided_the_count():
    def decided(variable, *flags):
        cpu = str(min(os.sched_getaffinity(0)))
        line = ["taskset", "-c", cpu, Path(sys.executable).parent / "transom", "info", "--json"]
        environment = os.environ | {"OMP_NUM_THREADS": variable}
        info = json.loads(subprocess.check_output([*line, *flags], env=environment))
        return info["threads"], info["threads_set_by"]

    for variable in ("5", " 5", "5,2"):
        assert decided(variable) == (5, "OMP_NUM_THREADS")
    assert decided("9" * 30) == (256, "OMP_NUM_THREADS")
    assert decided("5", "--threads", "3") == (3, "--threads")
    for variable in ("", "0", "-2", "many"):
        assert decided(variable) in [(1, "affinity mask"), (1, "physical cores")]


def test_first_use_in_a_child_whose_parent_ran_gnu_openmp(run_python):
    """As with PyTorch's wheels, whose OpenMP runtime does not survive a fork."""
    code = """
        import ctypes, multiprocessing, numpy as np

        def work(_):
            import transom
            transom.set_num_threads(2)
            return transom.torch.avg_pool2d(np.ones((8, 32, 64, 64), np.float32), 2).mean()

        openmp = ctypes.CDLL("libgomp.so.1", ctypes.RTLD_GLOBAL)
        openmp.GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.map_async(work, [0]).get(20)[0])
    """
    assert run_python(code) == "1.0"
