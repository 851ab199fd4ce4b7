import numpy as np
import pytest
from support import download, on_cuda, pattern, run_program, upload

cupy = pytest.importorskip("cupy")
pytestmark = on_cuda


@pytest.mark.parametrize("share", ["from_dlpack", "asarray"])
def test_cupy_shares_a_buffer(service, share):
    buffer = upload(service, pattern((4, 6)))
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream:
        array = getattr(cupy, share)(buffer)
        array *= 2
    assert array.data.ptr == buffer.data_ptr()
    result = np.empty((4, 6), "float32")
    service.copy(result, buffer, after=stream).result()
    assert np.array_equal(result, 2 * pattern((4, 6)))


def test_a_cupy_array_is_an_end_of_a_copy(service):
    with cupy.cuda.Stream(non_blocking=True):
        buffer = upload(service, cupy.arange(24, dtype="int32").reshape(4, 6)[:, 1:3])
    assert np.array_equal(
        download(service, buffer), np.arange(24).reshape(4, 6)[:, 1:3]
    )


@pytest.mark.parametrize("stream_ordered", [False, True])
def test_cupy_allocates_from_berth(stream_ordered):
    run_program(f"""
        import berth.cupy, cupy

        berth.cupy.use_allocator(stream_ordered={stream_ordered})
        with cupy.cuda.Stream(non_blocking=True):
            array = cupy.arange(1 << 20)
            assert berth.accelerator.service().locate(array.data.ptr).ours
            for _ in range(100):
                array = array + 1
            assert int(array[-1]) == (1 << 20) + 99
        try:
            cupy.empty(1 << 42)
        except cupy.cuda.memory.OutOfMemoryError as error:
            assert isinstance(error, berth.OutOfMemoryError)
        else:
            raise AssertionError("the allocation succeeded")
    """)
