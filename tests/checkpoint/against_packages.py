"""Compares `berth load` and SaveCheckpoint with the safetensors and gguf packages.

The programs are named by BERTH_PROGRAM, BERTH_LOAD_AND_SAVE and BERTH_MODEL_SERVER. If
BERTH_FAKE_CUDA_DIR is set, each load also runs on `cuda`, over the fake driver.
The exit status is 77 if a test was skipped and none failed.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import gguf
import huggingface_hub
import numpy as np
import safetensors
import safetensors.numpy

# Every type that the safetensors package can write, with its size in bytes.
SAFETENSORS_TYPES = {
    1: "bool int8 uint8 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz "
    "float8_e8m0fnu float4_e2m1fn_x2",
    2: "int16 uint16 float16 bfloat16",
    4: "int32 uint32 float32",
    8: "int64 uint64 float64 complex64",
}


def describe(dtype, shape, data):
    return dtype, list(shape), len(data), hashlib.sha256(data).hexdigest()


def read_safetensors(path):
    return {
        name: describe(tensor["dtype"], tensor["shape"], tensor["data"])
        for name, tensor in safetensors.deserialize(Path(path).read_bytes())
    }


def read_gguf(path):
    return {
        tensor.name: describe(
            tensor.tensor_type.name, tensor.shape[::-1].tolist(), tensor.data.tobytes()
        )
        for tensor in gguf.GGUFReader(path).tensors
    }


def slices(path, rank, world, axis):
    expected = {}
    with safetensors.safe_open(path, "numpy") as file:
        for name in file.keys():  # noqa: SIM118 (it is not a dict)
            array = file.get_tensor(name)
            if -array.ndim <= axis < array.ndim:
                array = np.array_split(array, world, axis)[rank]
            dtype = file.get_slice(name).get_dtype()
            expected[name] = describe(dtype, array.shape, array.tobytes())
    return expected


class Comparison(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.random = np.random.default_rng(1)

    def assert_loads(self, path, expected, *flags, sizes=""):
        """Checks each back end, and returns the last one's output."""
        fake = os.environ.get("BERTH_FAKE_CUDA_DIR")
        for backend in ["cpu", "cuda:0"] if fake else ["cpu"]:
            command = [os.environ["BERTH_PROGRAM"], "load", path, "--json"]
            command += ["--checksums", "--devices", backend + sizes, *flags]
            environment = {**os.environ, "LD_LIBRARY_PATH": fake} if fake else None
            result = json.loads(subprocess.check_output(command, env=environment))
            loaded = {
                t["name"]: (t["dtype"], t["shape"], t["bytes"], t["sha256"])
                for t in result["tensors"]
            }
            self.assertEqual(loaded, expected, command)
            self.assertEqual(result["bytes"], sum(t[2] for t in expected.values()))
        return result

    def assert_shard_loads(self, path, rank, world, axis):
        expected = slices(path, rank, world, axis)
        self.assert_loads(path, expected, "--shard", f"{rank}/{world}:{axis}")

    def load_and_save(self, path):
        saved = self.folder / "saved.safetensors"
        subprocess.run([os.environ["BERTH_LOAD_AND_SAVE"], path, saved], check=True)
        return saved


class WrittenFiles(Comparison):
    def write_every_safetensors_type(self):
        data = self.random.integers(0, 256, 4096, dtype=np.uint8)
        tensors = {
            f"{dtype} {shape} \u00e9": safetensors.TensorSpec(
                dtype=dtype,
                shape=shape,
                data_ptr=data.ctypes.data + size,
                data_len=int(np.prod(shape)) * size,
            )
            for size, dtypes in SAFETENSORS_TYPES.items()
            for dtype in dtypes.split()
            for shape in [(3, 5), (0, 2)] + ([] if "x2" in dtype else [()])
        }
        path = self.folder / "all.safetensors"
        safetensors.serialize_file(tensors, path, {"format": "pt"})
        return path

    def write_gguf(self, types, alignment=None, **options):
        writer = gguf.GGUFWriter(self.folder / "model.gguf", "test", **options)
        if alignment is not None:
            writer.add_custom_alignment(alignment)
        writer.add_array("words", ["a", "\u00e9"])
        writer.add_float32("epsilon", 0.5)
        writer.add_bool("flag", True)
        writer.add_int64("negative", -7)
        for kind in types:
            block_bytes = gguf.GGML_QUANT_SIZES[kind][1]
            blocks = self.random.integers(0, 256, (3, 2 * block_bytes), dtype=np.uint8)
            writer.add_tensor(kind.name, blocks, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    def test_every_safetensors_type_loads(self):
        path = self.write_every_safetensors_type()
        self.assert_loads(path, read_safetensors(path))

    def test_safetensors_reads_every_type_that_berth_saves(self):
        path = self.write_every_safetensors_type()
        saved = self.load_and_save(path)
        self.assertEqual(read_safetensors(saved), read_safetensors(path))
        with safetensors.safe_open(saved, "numpy") as file:
            self.assertEqual(file.metadata(), {"format": "pt"})

    def test_shards_match_array_split(self):
        path = self.folder / "model.safetensors"
        shapes = [(), (5,), (2, 3), (3000, 11), (4, 7, 9), (3, 0, 2)]
        arrays = {str(shape): self.random.random(shape) for shape in shapes}
        safetensors.numpy.save_file(arrays, path)
        for axis in [0, 1, 2, -1]:
            for rank in [0, 3]:
                self.assert_shard_loads(path, rank, 4, axis)

    def test_an_index_loads_its_shards(self):
        arrays = {f"layer.{i}": self.random.random(100) for i in range(5)}
        split = huggingface_hub.split_state_dict_into_shards_factory(
            arrays,
            get_storage_size=lambda array: array.nbytes,
            filename_pattern="model{suffix}.safetensors",
            max_shard_size=1600,
        )
        expected = {}
        for file, names in split.filename_to_tensors.items():
            shard = {name: arrays[name] for name in names}
            safetensors.numpy.save_file(shard, self.folder / file)
            expected |= read_safetensors(self.folder / file)
        index = {"metadata": split.metadata, "weight_map": split.tensor_to_filename}
        (self.folder / "model.safetensors.index.json").write_text(json.dumps(index))
        self.assertEqual(len(split.filename_to_tensors), 3)
        self.assert_loads(self.folder, expected)

    def test_every_gguf_type_loads(self):
        for alignment in [None, 128]:
            self.write_gguf(gguf.GGMLQuantizationType, alignment)
            expected = read_gguf(self.folder / "model.gguf")
            self.assertEqual(len(expected), len(gguf.GGMLQuantizationType))
            self.assert_loads(self.folder / "model.gguf", expected)

    def test_a_split_gguf_loads(self):
        self.write_gguf(
            gguf.GGMLQuantizationType, split_max_tensors=12, small_first_shard=True
        )
        parts = sorted(self.folder.glob("*.gguf"))
        expected = {name: t for part in parts for name, t in read_gguf(part).items()}
        self.assertEqual(len(parts), 4)
        self.assert_loads(parts[0], expected)

    def test_gguf_metadata_is_text(self):
        self.write_gguf([gguf.GGMLQuantizationType.F32])
        with safetensors.safe_open(self.load_and_save(self.folder), "numpy") as file:
            metadata = file.metadata()
        self.assertEqual(metadata.pop("general.architecture"), "test")
        self.assertEqual(
            {key: json.loads(value) for key, value in metadata.items()},
            {"words": ["a", "\u00e9"], "epsilon": 0.5, "flag": True, "negative": -7},
        )


class HubModels(Comparison):
    def download(self, model):
        try:
            return Path(huggingface_hub.hf_hub_download(model, "model.safetensors"))
        except OSError as error:
            self.skipTest(f"cannot download {model}: {error}")

    def check_model(self, model):
        """Returns the model's folder in the cache, and its tensors."""
        path = self.download(model)
        expected = read_safetensors(path)
        self.assert_loads(path.parent, expected)
        self.assert_shard_loads(path, 2, 3, 0)
        self.assert_shard_loads(path, 5, 8, 1)
        return path.parents[2], expected

    def test_distilgpt2(self):
        self.check_model("distilbert/distilgpt2")

    def test_flan_t5_small(self):
        self.check_model("google/flan-t5-small")

    def test_all_minilm_whole_split_and_saved(self):
        folder, expected = self.check_model("sentence-transformers/all-MiniLM-L6-v2")
        result = self.assert_loads(folder, expected, "--split", sizes="=3x64MiB")
        self.assertEqual({t["device"] for t in result["tensors"]}, {0, 1})
        self.assertEqual(read_safetensors(self.load_and_save(folder)), expected)

    def test_the_model_server_answers_from_all_three(self):
        models = [
            "distilbert/distilgpt2",
            "google/flan-t5-small",
            "sentence-transformers/all-MiniLM-L6-v2",
        ]
        command = [os.environ["BERTH_MODEL_SERVER"], "cpu", *map(self.download, models)]
        self.assertIn(b"32 answers were right", subprocess.check_output(command))


if __name__ == "__main__":
    outcome = unittest.main(exit=False, verbosity=2).result
    if not outcome.wasSuccessful() or outcome.testsRun == 0:
        sys.exit(1)
    sys.exit(77 if outcome.skipped else 0)
