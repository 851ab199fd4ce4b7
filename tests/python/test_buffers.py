import gc
import re

import numpy as np
import pytest
from support import BACKEND, MIB, devices, download, live_buffers, pattern, upload

import berth


def test_a_buffer_describes_itself(service):
    buffer = service.allocate((3, 5), np.float16, devices=[1], label="mine").result()
    assert (buffer.shape, buffer.dtype, buffer.nbytes) == ((3, 5), "float16", 30)
    assert (buffer.device, len(buffer)) == (1, 3)
    assert repr(buffer) == "<berth.Buffer float16[3, 5] on device 1>"
    (live,) = service.device(1).snapshot().result()
    assert (live.address, live.label) == (buffer.data_ptr(), "mine")
    assert service.locate(buffer.data_ptr()).device == 1


@pytest.mark.parametrize(
    ("shape", "dtype", "expected"),
    [
        ("1KiB", "float32", (256,)),
        (np.int64(7), "int8", (7,)),
        ([2, 0], np.dtype("complex64"), (2, 0)),
        ((), "bool", ()),
    ],
)
def test_shapes_and_dtypes_have_several_spellings(service, shape, dtype, expected):
    assert service.allocate(shape, dtype).result().shape == expected


@pytest.mark.parametrize(
    ("arguments", "options", "error", "text"),
    [
        ((-1,), {}, ValueError, "is -1"),
        ((1e6,), {}, TypeError, "not float"),
        (("3B", "float32"), {}, ValueError, "3 bytes are not a whole number"),
        (("lots",), {}, ValueError, "lots"),
        (((2**40, 2**40),), {}, ValueError, "more than 2^63"),
        ((1, ">f4"), {}, ValueError, 'no dtype ">f4"'),
        ((1, "f4"), {}, ValueError, 'no dtype "f4"'),
        ((1,), {"wiat": 1}, TypeError, 'no option "wiat"; the options are: wait'),
        ((1,), {"wait": -1}, ValueError, "wait is -1 seconds"),
        ((1,), {"wait": "1s"}, TypeError, "wait must be a number of seconds"),
        ((1,), {"kind": "huge"}, ValueError, "one of: pooled"),
        ((1,), {"kind": "pooled", "spillable": True}, ValueError, "contradicts"),
        ((1,), {"alignment": 3}, ValueError, "3"),
    ],
)
def test_a_wrong_request_says_why(service, arguments, options, error, text):
    with pytest.raises(error, match=re.escape(text)) as raised:
        service.allocate(*arguments, **options).result()
    assert isinstance(raised.value, berth.Error)


def test_errors_are_also_the_built_in_ones(service):
    with pytest.raises(MemoryError) as raised:
        service.allocate("1GiB", wait=100).result()
    assert isinstance(raised.value, berth.OutOfMemoryError)
    assert raised.value.reason == "never_fits"

    full = service.device(0).allocate("64MiB").result()
    with pytest.raises(TimeoutError):
        service.device(full.device).allocate(1, wait=0.01).result()
    with pytest.raises(IndexError, match="the service has 2"):
        service.device(2)
    with pytest.raises(ValueError, match="tpu"):
        berth.Service("tpu")


def test_slices_views_and_reshapes_share_the_memory(service):
    array = pattern((6, 4))
    buffer = upload(service, array)
    assert np.array_equal(download(service, buffer[2:5]), array[2:5])
    assert np.array_equal(download(service, buffer[-1]), array[-1])
    assert download(service, buffer[1][2]) == array[1][2]
    assert buffer[5:2].shape == (0, 4)
    assert [row.shape for row in buffer] == [(4,)] * 6
    assert np.array_equal(download(service, buffer.view("uint8")), array.view("uint8"))
    assert buffer.reshape(-1, 2).shape == buffer.reshape((12, 2)).shape == (12, 2)
    for wrong in (
        lambda: buffer[::2],
        lambda: buffer[6],
        lambda: buffer[1, 2],
        lambda: buffer.reshape(5, -1),
        lambda: buffer.reshape(-1, -1),
        lambda: buffer.reshape(-1)[:3].view("float64"),
        lambda: buffer.reshape(-1)[1:3].view("float64"),
    ):
        with pytest.raises(berth.InvalidArgumentError):
            wrong()


def test_memory_is_freed_with_its_last_view(service):
    row = service.allocate((4, MIB)).result()[1]
    assert live_buffers(service) == 1
    del row
    assert live_buffers(service) == 0


def test_a_buffer_keeps_its_service_running():
    buffer = berth.Service(devices(1, "8MiB")).allocate(4, zeroed=True).result()
    gc.collect()
    assert np.from_dlpack(buffer, device="cpu").tolist() == [0, 0, 0, 0]


def test_requests_after_shutdown_are_refused():
    with berth.Service(devices(1, "8MiB")) as service:
        full = service.allocate("8MiB").result()
        waiting = service.allocate(1, wait=100)
    assert waiting.cancelled()
    assert full.nbytes == 8 * MIB
    with pytest.raises(berth.FailedPreconditionError, match="shut down"):
        service.allocate(1).result()


def test_statistics_and_metrics(service):
    buffer = service.device(0).allocate(MIB).result()
    stats = service.device(0).memory_stats().result()
    assert stats.requested_bytes.current == buffer.nbytes
    assert stats.flatten()["allocation.all.current"] == 1
    assert stats.to_dict()["buffers"]["peak"] == 1
    load = service.device(0).stats().result()
    assert (load.free_bytes, load.health) == (63 * MIB, "healthy")
    assert repr(load).startswith(f"DeviceLoad(free_bytes={63 * MIB}, ")
    assert service.device(0).properties.backend == BACKEND
    assert service.health()[1].cause is None
    assert "# TYPE berth_" in berth.prometheus_metrics(service)

    pinned = service.allocate_pinned(100, label="staging").result()
    assert pinned.device is None
    assert [live.label for live in service.host_snapshot().result()] == ["staging"]


def test_another_services_devices_and_buffers_are_refused(service):
    with berth.Service("cpu=1MiB") as other:
        device = other.device(0)
        for request in (
            lambda: service.drain(device),
            lambda: service.allocate(4, devices=[device]),
            lambda: service.allocate(4, near=other.allocate(4).result()),
        ):
            with pytest.raises(ValueError, match="belongs to another service"):
                request()


def test_one_size_is_not_a_group(service):
    with pytest.raises(TypeError, match="a size for each member"):
        service.allocate_group("128", spread="one_device")


def test_a_future_in_place_of_its_buffer_says_to_wait(service):
    with pytest.raises(TypeError, match="call its result"):
        service.copy(service.allocate(4), bytes(4))


def test_an_async_callback_is_refused(service):
    async def callback(_):
        pass

    with pytest.raises(TypeError, match="async function"):
        service.allocate(4).add_done_callback(callback)
    with pytest.raises(TypeError, match="async function"):
        berth.Service("cpu=1MiB", on_pressure=callback)
