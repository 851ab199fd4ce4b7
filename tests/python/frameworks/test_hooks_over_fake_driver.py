"""use_allocator() in the real PyTorch and CuPy, on a machine without a GPU.

Neither package's CUDA runtime starts on the fake driver. So these tests replace the
few functions that need that runtime, and call the hooks as the package would.
"""

import importlib.util
import os

import pytest
from support import run_program

FAKE_DRIVER = os.environ.get("BERTH_FAKE_CUDA_DIR")

pytestmark = pytest.mark.skipif(not FAKE_DRIVER, reason="needs BERTH_FAKE_CUDA_DIR")


def run_over_fake_driver(package, code):
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"{package} is not installed")
    run_program(code, LD_LIBRARY_PATH=FAKE_DRIVER, BERTH_ALLOCATOR_LIMIT="64MiB")


def test_pytorch_is_given_working_hooks():
    run_over_fake_driver(
        "torch",
        """
        import threading, warnings
        from ctypes import CFUNCTYPE, c_int, c_size_t, c_void_p
        from unittest import mock
        import berth.torch, torch

        torch.backends.cuda.is_built = lambda: True
        make = torch._C._cuda_customAllocator = mock.Mock()
        change = torch._C._cuda_changeCurrentAllocator = mock.Mock()
        berth.torch.use_allocator()
        change.assert_called_once_with(make.return_value)

        def hook(setter, position, *types):
            return CFUNCTYPE(*types)(setter.call_args.args[position])

        allocate = hook(make, 0, c_void_p, c_size_t, c_int, c_void_p)
        free = hook(make, 1, None, c_void_p, c_size_t, c_int, c_void_p)
        record = hook(make.return_value.set_record_stream_fn, 0, None, c_void_p, c_void_p)
        reset = hook(make.return_value.set_reset_fn, 0, None)

        first = allocate(4096, 0, None)
        assert berth.accelerator.service().locate(first).ours
        assert berth.accelerator.memory_allocated() == 4096
        free(first, 4096, 0, None)
        assert allocate(4096, 0, None) == first

        side, finish = berth.Stream(berth.accelerator.get_device()), threading.Event()
        side.call(lambda: finish.wait(20))
        record(first, side.cuda_stream)
        free(first, 4096, 0, None)
        second = allocate(4096, 0, None)
        assert second != first
        finish.set()
        free(second, 4096, 0, None)
        reset()
        assert berth.accelerator.memory_reserved() == 0

        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always")
            torch.backends.cudnn.benchmark = True
            with torch.backends.cudnn.flags(enabled=True, benchmark=True):
                assert not torch._C._get_cudnn_benchmark()
        assert not torch.backends.cudnn.benchmark
        assert sum("stays off" in str(one.message) for one in heard) == 2
        """,
    )


@pytest.mark.parametrize("stream_ordered", [False, True])
def test_cupy_allocates_on_its_current_stream(stream_ordered):
    run_over_fake_driver(
        "cupy",
        f"""
        import pickle, threading, types
        import berth.cupy, cupy

        streams = [berth.Stream(berth.accelerator.get_device(1)) for _ in range(2)]
        current = streams[0]
        cupy.cuda.runtime.getDevice = lambda: 1
        cupy.cuda.get_current_stream = lambda: types.SimpleNamespace(ptr=current.cuda_stream)
        berth.cupy.use_allocator(stream_ordered={stream_ordered})

        memory = cupy.cuda.alloc(4096)
        address = memory.ptr
        assert memory.device_id == berth.accelerator.service(1).locate(address).ordinal == 1
        assert berth.accelerator.memory_allocated(1) == 4096

        # Freed under running work, it may be reused only in that stream's order.
        finish = threading.Event()
        current.call(lambda: finish.wait(20))
        del memory
        assert (cupy.cuda.alloc(4096).ptr == address) == {stream_ordered}
        current = streams[1]
        assert cupy.cuda.alloc(4096).ptr != address
        finish.set()

        try:
            cupy.cuda.alloc(1 << 30)
        except cupy.cuda.memory.OutOfMemoryError as error:
            assert isinstance(error, berth.OutOfMemoryError)
            assert "1073741824" in str(pickle.loads(pickle.dumps(error)))
        else:
            raise AssertionError("the allocation succeeded")
        """,
    )
