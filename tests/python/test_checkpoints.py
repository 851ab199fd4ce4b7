import struct

import ml_dtypes
import numpy as np
import pytest
from support import download, live_buffers, pattern, upload

import berth

TENSORS = {
    "layers.0.weight": pattern((4, 6)),
    "layers.0.scale": pattern((), "float64"),
    "layers.1.weight": pattern((8, 2), ml_dtypes.bfloat16),
    "layers.1.fp8": pattern(5, ml_dtypes.float8_e4m3fn),
}


@pytest.fixture
def path(service, tmp_path):
    path = tmp_path / "model.safetensors"
    buffers = {name: upload(service, array) for name, array in TENSORS.items()}
    berth.save_checkpoint(service, path, buffers, {"by": "tëst"}).result()
    return path


@pytest.mark.parametrize("spillable", [False, True])
def test_a_saved_checkpoint_loads(service, path, spillable):
    progress = []
    model = service.load(
        path.parent, spillable=spillable, on_progress=lambda *n: progress.append(n)
    ).result()
    assert model.keys() == TENSORS.keys()
    for name, array in TENSORS.items():
        assert (model[name].dtype, model[name].spillable) == (
            array.dtype.name,
            spillable,
        )
        assert np.array_equal(download(service, model[name], array.dtype), array)
    assert progress[-1][0] == progress[-1][1] > 0


def test_headers_filters_and_shards(service, path):
    checkpoint = berth.Checkpoint.open(path)
    assert checkpoint.metadata == {"by": "tëst"}
    assert {info.name: info.shape for info in checkpoint.tensors} == {
        name: array.shape for name, array in TENSORS.items()
    }
    model = service.load(
        checkpoint,
        filter=lambda name: name == "layers.0.weight",
        shard=berth.Shard(rank=1, world_size=2, axis=lambda name: -1),
    ).result()
    (half,) = model.values()
    assert np.array_equal(download(service, half), TENSORS["layers.0.weight"][:, 3:])


def fail(*arguments):
    raise KeyError("mine")


@pytest.mark.parametrize(
    "options", [{"filter": fail}, {"shard": (0, 2, fail)}, {"on_progress": fail}]
)
def test_an_exception_from_a_function_fails_the_load(service, path, options):
    with pytest.raises(KeyError, match="mine"):
        service.load(path, **options).result()
    assert live_buffers(service) == 0


def test_a_bad_file_is_named(service, path):
    with pytest.raises(FileNotFoundError, match="absent"):
        service.load(path.with_name("absent"))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(berth.DataLossError, match="model.safetensors"):
        service.load(path)


def test_a_quantised_tensor_is_its_raw_blocks(service, tmp_path):
    # GGUF 3 with one Q8_0 tensor of 3 rows, each of two 34-byte blocks.
    header = b"GGUF" + struct.pack("<IQQQ1sIQQIQ", 3, 1, 0, 1, b"w", 2, 64, 3, 8, 0)
    blocks = pattern((3, 68), "uint8")
    path = tmp_path / "model.gguf"
    path.write_bytes(header.ljust(96, b"\0") + blocks.tobytes())

    weight = service.load(path).result()["w"]
    assert (weight.dtype, weight.shape, weight.nbytes) == ("q8_0", (3, 64), 204)
    assert np.array_equal(download(service, weight[1:].view("uint8")), blocks[1:])
    with pytest.raises(BufferError, match="uint8"):
        weight.__dlpack__()
    with pytest.raises(ValueError, match="whole number of blocks"):
        weight[0][1:]
