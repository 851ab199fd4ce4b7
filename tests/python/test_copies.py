import array as array_module
import mmap
import re
import tracemalloc
import weakref

import ml_dtypes
import numpy as np
import pytest
from support import LONG, busy_stream, download, eventually, pattern, upload

import berth

DTYPES = ["bool", "uint8", "int16", "uint32", "int64", "float16", "float64"]
DTYPES += ["complex64", "complex128", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_makes_a_round_trip(service, dtype):
    array = pattern((5, 7), dtype)
    assert np.array_equal(download(service, upload(service, array), dtype), array)


def test_copies_take_effect_in_call_order(service):
    array = pattern(1 << 18)
    first = service.device(0).allocate(array.shape, "float32").result()
    second = service.device(1).allocate(array.shape, "float32").result()
    pinned = service.allocate_pinned(array.shape, "float32").result()
    copies = [
        service.copy(first, array),
        service.copy(second, first, priority="urgent"),
        service.copy(pinned, second, deadline=LONG),
    ]
    assert np.array_equal(np.asarray(pinned), array)
    assert [copy.result() for copy in copies] == [None] * 3


def test_raw_bytes_fit_any_dtype(service):
    buffer = service.allocate((2, 2), "int32").result()
    service.copy(buffer, array_module.array("i", [1, 2, 3, 4])).result()
    for raw in (bytearray(16), mmap.mmap(-1, 16)):
        service.copy(raw, buffer).result()
        assert np.frombuffer(raw, "int32").tolist() == [1, 2, 3, 4]
    service.copy(buffer, bytes(16)).result()
    assert not download(service, buffer).any()


@pytest.mark.parametrize(
    "select",
    [
        lambda a: a[::2],
        lambda a: a[:, 1:3],
        lambda a: a[:, :, 2:5],
        lambda a: a[2, 1, ::2],
        lambda a: a[:, :, 0],
        lambda a: a[3:4, :, 1:2],
        lambda a: a[:, None, 1],
    ],
)
def test_evenly_strided_arrays_are_copied_both_ways(service, select):
    whole = pattern((6, 4, 8))
    buffer = upload(service, select(whole))
    assert np.array_equal(download(service, buffer), select(whole))

    written, expected = np.zeros_like(whole), np.zeros_like(whole)
    select(expected)[...] = select(whole)
    service.copy(select(written), buffer).result()
    assert np.array_equal(written, expected)


@pytest.mark.parametrize(
    "select",
    [
        lambda a: a.T,
        lambda a: a[::-1],
        lambda a: a[:, 1:3, 2:5],
        lambda a: np.broadcast_to(a[0], a.shape),
    ],
)
def test_other_strides_are_refused(service, select):
    with pytest.raises(ValueError, match="byte strides .* Make it contiguous"):
        upload(service, select(pattern((6, 4, 8))))


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("destination", "text"),
    [
        (read_only(np.zeros((2, 3), "float32")), "the destination is read-only"),
        (bytes(24), "the destination is read-only"),
        (np.zeros((2, 3), "int32"), "is int32[2, 3] and the source is float32[2, 3]"),
        (np.zeros((3, 2), "float32"), "is float32[3, 2] (24 bytes)"),
        (bytearray(23), "23 bytes"),
        (np.zeros((2, 3), ">f4"), "little-endian"),
        (np.zeros((2, 3), object), "not a numeric type"),
        (np.zeros((2, 3), "datetime64[s]"), "no dtype"),
        ([0.0] * 6, "not list"),
    ],
)
def test_a_wrong_destination_is_refused(service, destination, text):
    buffer = upload(service, pattern((2, 3)))
    with pytest.raises(berth.InvalidArgumentError, match=re.escape(text)):
        service.copy(destination, buffer)


def test_a_copy_needs_a_device_of_its_own_service(service):
    pinned = service.allocate_pinned(4).result()
    with pytest.raises(ValueError, match="both ends of the copy are host memory"):
        service.copy(pinned, bytes(4))
    with berth.Service("cpu=8MiB") as other, pytest.raises(ValueError, match="another"):
        service.copy(pinned, other.allocate(4).result()).result()


def test_an_array_lives_until_its_copy_ends_and_no_longer(service):
    buffer = service.device(0).allocate(1000, "float32").result()
    with busy_stream(service.device(0)) as stream:
        source = pattern(1000)
        alive = weakref.ref(source)
        service.copy(buffer, source, after=stream)
        del source
        assert alive() is not None
    # Nothing here calls Berth, so its own thread must let go of the array.
    assert eventually(lambda: alive() is None)
    assert np.array_equal(download(service, buffer), pattern(1000))


def test_an_array_is_released_by_the_time_of_the_result(service):
    buffer = service.allocate(8).result()
    for _ in range(100):
        raw = bytearray(8)
        service.copy(raw, buffer).result()
        raw.append(0)
        assert len(raw) == 9


def test_a_deadline_ends_a_copy_that_waits(service):
    buffer = service.device(0).allocate(8).result()
    with busy_stream(service.device(0)) as stream, pytest.raises(TimeoutError):
        service.copy(buffer, bytes(8), after=stream, deadline=0.02).result()
    with pytest.raises(ValueError, match="in seconds from now"):
        service.copy(buffer, bytes(8), deadline=1.8e9)


@pytest.mark.parametrize(
    "indices",
    [
        list,
        np.array,
        lambda numbers: np.array(numbers, "uint16"),
        lambda numbers: np.repeat(np.array(numbers, "int32"), 2)[::2],
    ],
)
def test_a_list_moves_blocks(service, indices):
    source = pattern((8, 3, 2))
    cache = service.allocate((5, 3, 2), "float32", zeroed=True).result()
    copies = berth.CopyList()
    copies.add_blocks(cache, source, indices([4, 0, 2]), indices([7, 1, 1]))
    copies.add(cache[1], cache[4])
    assert len(copies) == 4
    service.copy_many(copies).result()
    expected = np.stack([source[1], source[7], source[1], 0 * source[0], source[7]])
    assert np.array_equal(download(service, cache), expected)


def test_a_list_moves_rows_and_blocks_of_any_size(service):
    matrix = upload(service, pattern((4, 6)))
    columns, pairs = np.zeros((4, 2), "float32"), np.zeros(4, "float32")
    copies = berth.CopyList().add_rows(columns, 2, matrix.reshape(-1)[3:], 6, 2, 4)
    copies.add_blocks(pairs, matrix, range(2), [11, 0], block_size=2)
    service.copy_many(copies).result()
    assert np.array_equal(columns, pattern((4, 6))[:, 3:5])
    assert np.array_equal(pairs, pattern(24)[[22, 23, 0, 1]])


@pytest.mark.parametrize(
    ("to", "source", "text"),
    [
        ([0, 1], [0], "2 destination blocks and 1 source"),
        (np.array([0, -1]), [0, 1], "destination_blocks[1] is -1"),
        (np.array([0.0]), [0], "must be of integers"),
        (np.array([[0]]), [0], "one axis"),
        ([0, 4], [0, 1], "entry 1"),
    ],
)
def test_wrong_indices_copy_nothing(service, to, source, text):
    cache = service.allocate((4, 2), "float32", zeroed=True).result()
    with pytest.raises(ValueError, match=re.escape(text)):
        copies = berth.CopyList().add_blocks(cache, pattern((4, 2)), to, source)
        service.copy_many(copies).result()
    assert not download(service, cache).any()


def test_index_arrays_make_no_python_objects(service):
    cache = service.allocate((10_000, 4)).result()
    source = pattern((10_000, 4), "uint8")
    blocks = np.arange(10_000)
    reverse = blocks[::-1].copy()
    tracemalloc.start()
    future = service.copy_many(
        berth.CopyList().add_blocks(cache, source, blocks, reverse)
    )
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    future.result()
    assert peak_bytes < len(blocks)
    assert np.array_equal(download(service, cache), source[::-1])


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int8", -3),
        ("uint64", 2**63),
        ("float16", 1.5),
        (ml_dtypes.bfloat16, 2.5),
        ("complex128", 1 + 2j),
        ("bool", True),
        (ml_dtypes.float8_e5m2, 0),
    ],
)
def test_fill(service, dtype, value):
    buffer = upload(service, pattern(9, dtype))
    service.fill(buffer, value).result()
    assert (download(service, buffer, dtype) == value).all()


@pytest.mark.parametrize(
    ("dtype", "value"), [("uint8", 256), ("int32", 1.5), ("float8_e5m2", 1)]
)
def test_a_value_that_the_dtype_cannot_hold_is_refused(service, dtype, value):
    with pytest.raises(berth.InvalidArgumentError, match=dtype):
        service.fill(service.allocate(4, dtype).result(), value)


def test_a_file_is_an_end_of_a_copy(service, tmp_path):
    path = tmp_path / "data"
    array = pattern(100)
    service.copy(berth.File.create(path).range(3, 400), upload(service, array)).result()
    assert path.read_bytes() == bytes(3) + array.tobytes()

    stored = berth.File.open(path).range(3, 400)
    buffer = service.allocate(100, "float32").result()
    service.copy(buffer, stored).result()
    assert np.array_equal(download(service, buffer), array)
    with pytest.raises(ValueError, match="read-only"):
        service.copy(stored, buffer)
    with pytest.raises(FileNotFoundError):
        berth.File.open(tmp_path / "absent")


def test_pinning_keeps_the_array_until_the_buffer_goes(service):
    array = pattern(1 << 16)
    alive, address = weakref.ref(array), array.ctypes.data
    pinned = service.pin(array).result()
    del array
    assert service.locate(address).kind == "pinned"
    buffer = service.allocate(pinned.shape, pinned.dtype).result()
    service.copy(buffer, pinned).result()
    assert np.array_equal(download(service, buffer), pattern(1 << 16))
    del pinned
    assert eventually(lambda: alive() is None)
    assert service.locate(address).kind == "ordinary"
