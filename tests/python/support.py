import contextlib
import os
import subprocess
import sys
import textwrap
import threading
import time

import numpy as np
import pytest

import berth

BACKEND = os.environ.get("BERTH_TEST_BACKEND", "cpu")
MIB = 1 << 20
LONG = 20

on_cpu = pytest.mark.skipif(BACKEND != "cpu", reason="needs host-addressable memory")
on_cuda = pytest.mark.skipif(BACKEND != "cuda", reason="needs the cuda back end")


def devices(count, size):
    return f"{BACKEND}:0={count}x{size}"


def pattern(shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).integers(1, 100, shape).astype(dtype)


def upload(service, array, **options):
    buffer = service.allocate(array.shape, array.dtype, **options).result()
    service.copy(buffer, array).result()
    return buffer


def download(service, buffer, dtype=None):
    array = np.empty(buffer.shape, dtype or buffer.dtype)
    service.copy(array, buffer).result()
    return array


def live_buffers(service):
    return sum(
        device.memory_stats().result().buffers.current for device in service.devices
    )


def eventually(condition):
    give_up = time.monotonic() + LONG
    while not condition():
        if time.monotonic() > give_up:
            return False
        time.sleep(0.002)
    return True


@contextlib.contextmanager
def busy_stream(device):
    """A stream whose work ends with the block. Wait for no copy inside it."""
    stream = berth.Stream(device)
    finish = threading.Event()
    stream.call(lambda: finish.wait(LONG))
    try:
        yield stream
    finally:
        finish.set()
        stream.synchronize()


def run_program(code, timeout=100, **environment):
    """Runs `code` in a new interpreter, which must succeed.

    In `code`, DEVICES is a list of two small devices.
    """
    prelude = f"import berth\nDEVICES = {devices(2, '64MiB')!r}\n"
    result = subprocess.run(
        [sys.executable, "-B", "-c", prelude + textwrap.dedent(code)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result
