"""Times `berth load` and other safetensors loaders on one file in the page cache.

Each run has a process of its own. Its time covers reading the header, allocating
and copying, but not imports or starting the device. The loaders take turns, and
each peer is tried with several settings. A loader that is not installed is left out.
The exit status is 77 if PyTorch or safetensors is missing, or there is no GPU to
load onto.
"""

import argparse
import hashlib
import importlib.util
import json
import mmap
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

SKIPPED = 77
CORES = len(os.sched_getaffinity(0))
Tensors = dict[str, Any]
# Takes the file's path, and returns tensors that own their memory.
Load = Callable[[str], Tensors]


def safetensors_loader(setting: str, device: str) -> Load:
    import safetensors.numpy
    import safetensors.torch

    framework, backend = setting.split()
    # Versions before 0.8 have no such argument, and always map the file.
    options = {"backend": backend} if backend != "mmap" else {}
    if framework == "numpy":
        return lambda path: safetensors.numpy.load_file(path, **options)

    def load(path: str) -> Tensors:
        tensors: Tensors = safetensors.torch.load_file(path, device, **options)
        if device != "cpu" or backend != "mmap":
            return tensors
        # These tensors only map the file, whose bytes have not been read yet.
        return {name: tensor.clone() for name, tensor in tensors.items()}

    return load


def fastsafetensors_loader(setting: str, device: str) -> Load:
    import fastsafetensors

    threads, _, block_mib, _ = setting.split()

    def load(path: str) -> Tensors:
        loader = fastsafetensors.SafeTensorsFileLoader(
            None, device, max_threads=int(threads), nogds=True
        )
        loader.add_filenames({0: [path]})
        files = loader.copy_files_to_device(max_copy_block_size=int(block_mib) << 20)
        return {name: files.get_tensor(name) for name in loader.get_keys()}

    return load


def runai_loader(setting: str, device: str) -> Load:
    os.environ["RUNAI_STREAMER_CONCURRENCY"] = setting.split()[0]
    # With no limit the tensors have memory of their own, and need no copy.
    os.environ["RUNAI_STREAMER_MEMORY_LIMIT"] = "-1"
    import runai_model_streamer

    def load(path: str) -> Tensors:
        with runai_model_streamer.SafetensorsStreamer() as streamer:
            streamer.stream_file(path)
            return {name: tensor.to(device) for name, tensor in streamer.get_tensors()}

    return load


LOADERS = {
    "safetensors": safetensors_loader,
    "fastsafetensors": fastsafetensors_loader,
    "runai_model_streamer": runai_loader,
}


def settings_for(device: str) -> list[tuple[str, str]]:
    threads = sorted({CORES, 16})
    settings = [("fastsafetensors", f"{n} threads, 64 MiB") for n in threads]
    if device != "cpu":
        settings += [("safetensors", "torch mmap")]
    else:
        settings += [("runai_model_streamer", f"{n} threads") for n in threads]
        settings += [
            ("safetensors", f"{framework} {backend}")
            for framework in ["torch", "numpy"]
            for backend in ["mmap", "pread"]
        ]
    return [pair for pair in settings if importlib.util.find_spec(pair[0])]


def touch_and_free(size: int) -> None:
    """Leaves the kernel with pages of both sizes that were in use just now.

    A virtual machine may hand free pages back to its host, and then takes several
    times as long to fault them in. Without this, that wait is most of each run.
    """
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as huge:
        huge.madvise(mmap.MADV_HUGEPAGE)
        huge[:: mmap.PAGESIZE] = bytes(len(range(0, size, mmap.PAGESIZE)))
        mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


def run_peer(package: str, setting: str, device: str, path: str, cold: bool) -> None:
    """Prints what `berth load --json --checksums` would."""
    import torch

    load = LOADERS[package](setting, device)
    torch.zeros(1, device=device).cpu()
    if not cold:
        touch_and_free(os.path.getsize(path))
    start = time.perf_counter()
    tensors = load(path)
    if device != "cpu":
        torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    hashes = []
    for name, tensor in tensors.items():
        data = torch.as_tensor(tensor).cpu().reshape(-1).view(torch.uint8).numpy()
        hashes.append({"name": name, "sha256": hashlib.sha256(data).hexdigest()})
    print(json.dumps({"seconds": seconds, "tensors": hashes}))


def write_model(path: Path) -> None:
    """1 GiB, in tensors of 16 MiB."""
    import safetensors.torch
    import torch

    torch.manual_seed(0)
    tensors = {f"layers.{i}.weight": torch.rand(2048, 2048) for i in range(64)}
    safetensors.torch.save_file(tensors, path)
    os.sync()


def compare(berth: str, device: str, path: Path, rounds: int, cold: bool) -> None:
    flags = ["--devices", device, "--json", "--checksums"]
    commands = {("berth", "defaults"): [berth, "load", str(path), *flags]}
    for pair in settings_for(device):
        peer = ["--device", device, "--file", str(path), "--peer", *pair]
        commands[pair] = [sys.executable, __file__, berth, *peer] + ["--cold"] * cold
    times: dict[tuple[str, str], list[float]] = {pair: [] for pair in commands}
    expected = None
    path.read_bytes()  # Fills the page cache.
    for _ in range(rounds):
        for pair, command in commands.items():
            if pair[0] == "berth" and not cold:
                touch_and_free(path.stat().st_size)
            output = subprocess.check_output(command, text=True)
            result = json.loads(output[output.index("{") :])
            hashes = {tensor["name"]: tensor["sha256"] for tensor in result["tensors"]}
            expected = expected or hashes
            if hashes != expected:
                sys.exit(f"{pair[0]} ({pair[1]}) and Berth loaded different bytes")
            times[pair].append(result["seconds"])

    gigabytes = path.stat().st_size / 1e9
    medians = {pair: statistics.median(seconds) for pair, seconds in times.items()}
    print(f"{gigabytes:.2f} GB onto {device}. Medians of {rounds} runs, in GB/s:")
    for pair in sorted(medians, key=lambda pair: medians[pair]):
        print(
            f"{gigabytes / medians[pair]:6.2f} "
            f"({gigabytes / max(times[pair]):.2f} to {gigabytes / min(times[pair]):.2f})"
            f"  {pair[0]}, {pair[1]}; Berth is "
            f"{medians[pair] / medians['berth', 'defaults']:.2f} times as fast"
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("berth", help="the berth program")
    parser.add_argument("--device", default="cpu", help="cpu or cuda:0")
    parser.add_argument("--file", type=Path, help="by default, 1 GiB is generated")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--cold", action="store_true", help="do not touch memory before each run"
    )
    parser.add_argument("--peer", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for package in ["torch", "safetensors", "numpy"]:
        if importlib.util.find_spec(package) is None:
            print(f"skipped: {sys.executable} has no {package}")
            return SKIPPED
    import torch

    if arguments.device != "cpu" and not torch.cuda.is_available():
        print("skipped: this PyTorch cannot use the GPU")
        return SKIPPED
    if arguments.peer:
        package, setting = arguments.peer
        run_peer(
            package, setting, arguments.device, str(arguments.file), arguments.cold
        )
        return 0
    with tempfile.TemporaryDirectory() as folder:
        path = arguments.file or Path(folder) / "model.safetensors"
        if arguments.file is None:
            write_model(path)
        compare(
            arguments.berth, arguments.device, path, arguments.rounds, arguments.cold
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
