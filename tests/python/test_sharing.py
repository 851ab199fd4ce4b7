"""DLPack, the buffer protocol and __cuda_array_interface__."""

import weakref

import ml_dtypes
import numpy as np
import pytest
from support import (
    LONG,
    busy_stream,
    download,
    eventually,
    live_buffers,
    on_cpu,
    on_cuda,
    pattern,
    upload,
)

import berth


class DLPackOnly:
    """Stands for a library whose arrays have nothing but DLPack."""

    def __init__(self, array):
        self.array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, *, stream, max_version):
        return self.array.__dlpack__(stream=stream, max_version=max_version)


class OldDLPack(DLPackOnly):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class CudaArray:
    def __init__(self, buffer, **changes):
        self.buffer = buffer
        self.__cuda_array_interface__ = buffer.__cuda_array_interface__ | changes


@on_cpu
@pytest.mark.parametrize("share", [np.from_dlpack, np.asarray])
def test_numpy_writes_a_buffer_in_place_and_keeps_it_alive(service, share):
    buffer = upload(service, pattern((3, 4)))
    array = share(buffer)
    assert array.ctypes.data == buffer.data_ptr()
    array[1] = 0
    assert np.array_equal(download(service, buffer), array)
    del buffer
    assert live_buffers(service) == 1
    del array
    assert live_buffers(service) == 0


@pytest.mark.parametrize("share", [np.from_dlpack, np.asarray])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_pinned_memory_is_shared_in_any_shape(service, share, shape):
    array = share(service.allocate_pinned(shape, "int16").result())
    assert (array.shape, array.dtype, array.flags.writeable) == (shape, "int16", True)


def test_an_export_waits_for_earlier_copies(service):
    pinned = service.allocate_pinned(100, "float32").result()
    source = upload(service, pattern(100), devices=0)
    stream = berth.Stream(service.device(0))
    # The copy starts only once the export's own request is in the queue.
    stream.call(lambda: eventually(lambda: service.health()[0].load.queue_depth > 1))
    service.copy(pinned, source, after=stream)
    assert np.array_equal(np.from_dlpack(pinned), pattern(100))


def test_an_unused_capsule_frees_the_buffer(service):
    for version in (None, (1, 0)):
        capsule = service.allocate(8).result().__dlpack__(max_version=version)
        assert ("dltensor_versioned" in repr(capsule)) == (version is not None)
        assert live_buffers(service) == 1
        del capsule
        assert eventually(lambda: live_buffers(service) == 0)


@pytest.mark.parametrize("producer", [DLPackOnly, OldDLPack])
def test_dlpack_producers_are_ends_of_copies(service, producer):
    array = pattern((4, 6))
    on_device = service.allocate((4, 3), "float32").result()
    service.copy(on_device, producer(array[:, :3])).result()
    second = service.allocate((4, 3), "float32").result()
    service.copy(second, producer(on_device)).result()
    result = np.zeros((4, 3), "float32")
    service.copy(producer(result), second).result()
    assert np.array_equal(result, array[:, :3])


def test_read_only_travels_both_ways(service):
    array = pattern(4)
    array.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        service.copy(DLPackOnly(array), upload(service, array))
    buffer = service.from_dlpack(DLPackOnly(array))
    assert buffer.read_only
    assert not np.from_dlpack(buffer[1:]).flags.writeable
    assert memoryview(buffer).readonly
    with pytest.raises(BufferError, match="DLPack 1.0"):
        buffer.__dlpack__()


def test_from_dlpack_keeps_the_array_alive(service):
    array = pattern(4)
    alive = weakref.ref(array)
    buffer = service.from_dlpack(array)
    del array
    assert buffer.data_ptr() == alive().ctypes.data
    del buffer
    assert alive() is None


def test_a_device_takes_an_array_in_its_own_memory(service):
    original = upload(service, pattern(4), devices=0)
    wrapped = service.device(0).from_dlpack(DLPackOnly(original))
    assert (wrapped.device, wrapped.data_ptr()) == (0, original.data_ptr())
    assert np.array_equal(download(service, wrapped), pattern(4))


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e8m0fnu"])
def test_dtypes_that_numpy_lacks_travel(service, name):
    pinned = service.allocate_pinned((2, 3), name).result()
    assert service.from_dlpack(DLPackOnly(pinned)).dtype == name
    array = np.asarray(pinned)
    assert (array.dtype, array.shape) == (getattr(ml_dtypes, name), (2, 3))
    assert array.ctypes.data == pinned.data_ptr()
    with pytest.raises(BufferError, match="no format"):
        memoryview(pinned)


def test_a_consumer_can_ask_for_a_copy(service):
    buffer = upload(service, pattern(5))
    array = np.from_dlpack(buffer, device="cpu", copy=True)
    assert np.array_equal(array, pattern(5))
    assert array.ctypes.data != buffer.data_ptr()
    with pytest.raises(BufferError, match=r"not \(2, 7\)"):
        buffer.__dlpack__(dl_device=(2, 7))


@on_cpu
def test_host_memory_has_no_stream_or_cuda_interface(service):
    buffer = service.allocate(4).result()
    assert not hasattr(buffer, "__cuda_array_interface__")
    with pytest.raises(ValueError, match="None for host memory"):
        buffer.__dlpack__(stream=1)


@on_cuda
def test_gpu_memory_is_not_passed_off_as_the_hosts(service):
    buffer = service.allocate(4).result()
    assert buffer.__dlpack_device__() == (2, 0)
    for wrong in (memoryview, np.asarray):
        with pytest.raises(BufferError, match="in GPU memory"):
            wrong(buffer)
    with pytest.raises(BufferError):
        np.from_dlpack(buffer, device="cpu", copy=False)


@on_cuda
def test_the_consumers_stream_waits_for_the_current_one(service):
    buffer = service.device(0).allocate(4).result()
    consumer = berth.Stream(service.device(0))
    with busy_stream(service.device(0)) as producer, producer:
        unordered = buffer.__dlpack__(stream=-1)
        assert consumer.query()
        ordered = buffer.__dlpack__(stream=consumer.cuda_stream)
        assert not consumer.query()
    del ordered, unordered
    with pytest.raises(ValueError, match="stream is 0"):
        buffer.__dlpack__(stream=0)


@on_cuda
def test_the_cuda_array_interface_goes_both_ways(service):
    array = pattern((4, 6))
    buffer = upload(service, array)
    assert buffer.__cuda_array_interface__ == {
        "version": 3,
        "shape": (4, 6),
        "typestr": "<f4",
        "strides": None,
        "data": (buffer.data_ptr(), False),
        "stream": 1,
    }
    result = np.zeros((4, 2), "float32")
    service.copy(result, CudaArray(buffer, shape=(4, 2), strides=(24, 4))).result()
    assert np.array_equal(result, array[:, :2])
    with pytest.raises(ValueError, match="read-only"):
        service.copy(CudaArray(buffer, data=(buffer.data_ptr(), True)), array)


@on_cuda
def test_a_copy_waits_for_the_stream_of_each_array(service):
    to, source = (upload(service, pattern(4, seed=seed), devices=0) for seed in (1, 2))
    idle = berth.Stream(service.device(0))
    for busy_end in (0, 1):
        with busy_stream(service.device(0)) as busy:
            streams = [idle.cuda_stream] * 2
            streams[busy_end] = busy.cuda_stream
            copy = service.copy(
                CudaArray(to, stream=streams[0]), CudaArray(source, stream=streams[1])
            )
            with pytest.raises(TimeoutError):
                copy.result(0.05)
        copy.result(LONG)
    assert np.array_equal(download(service, to), pattern(4, seed=2))


@on_cuda
@pytest.mark.parametrize(
    ("allocate", "share"),
    [
        ("allocate", lambda buffer: buffer.__dlpack__()),
        ("allocate", CudaArray),
        ("allocate_pinned", np.from_dlpack),
    ],
)
def test_shared_memory_outlasts_the_consumers_kernels(service, allocate, share):
    def count():
        pinned = service.host_memory_stats().result().buffers.current
        return live_buffers(service) + pinned

    shared = share(getattr(service, allocate)(64).result())
    with busy_stream(service.device(0)):
        del shared
        assert count() == 1
    assert eventually(lambda: count() == 0)


@on_cuda
def test_a_list_waits_for_the_streams_that_are_in_use_when_it_is_sent(service):
    source = CudaArray(upload(service, pattern(4), devices=0))
    copies = berth.CopyList().add(np.empty(4, "float32"), source)
    with busy_stream(service.device(0)) as busy:
        source.__cuda_array_interface__["stream"] = busy.cuda_stream
        future = service.copy_many(copies)
        with pytest.raises(TimeoutError):
            future.result(0.05)
    future.result(LONG)


@on_cpu
def test_a_view_of_a_buffer_is_ordered_with_it_on_another_device(service):
    first = upload(service, pattern(4, seed=1), devices=0)
    second = service.device(1).allocate(4, "float32").result()
    view = np.from_dlpack(first)
    with busy_stream(service.device(0)) as busy:
        service.copy(first, pattern(4, seed=2), after=busy)
        future = service.copy(second, view)
        with pytest.raises(TimeoutError):
            future.result(0.05)
    assert np.array_equal(download(service, second), pattern(4, seed=2))
