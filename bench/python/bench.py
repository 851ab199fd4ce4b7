"""Measures what Python adds to Berth's costs, beside C++ and PyTorch.

Each round runs every side of a comparison once, so that they share the machine's
changes of speed. A figure is the median of the rounds, with their range. The rows
for PyTorch are left out where it is not installed.
"""

import argparse
import asyncio
import contextlib
import importlib.util
import mmap
import selectors
import statistics
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import berth

# These match the constants of the same names in peer.cc.
BURST = 1000
BURSTS = 51
REPEATS = 5

SMALL_BYTES = 4096
BULK_BYTES = 256 << 20
REQUESTS = 10_000

Round = dict[str, float]


def seconds_to_submit(
    call: Callable[[Any, Any], Any], first: Any, second: Any, wait: Callable[[], Any]
) -> float:
    """The time for the call alone. The replies are read afterwards."""
    times = []
    for _ in range(BURSTS):
        start = time.perf_counter()
        replies = [call(first, second) for _ in range(BURST)]
        times.append((time.perf_counter() - start) / BURST)
        wait()
        for reply in replies:
            if isinstance(reply, berth.Future):
                reply.result()
        del replies
    return statistics.median(times)


def seconds_to_finish(request: Callable[[], berth.Future[Any]]) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        result = request().result()
        times.append(time.perf_counter() - start)
        del result
    return statistics.median(times)


def block(future: berth.Future[Any]) -> None:
    future.result()


def spin(future: berth.Future[Any]) -> None:
    """Waits as a thread that is running Python code would, with the GIL."""
    while not future.done():
        pass


def seconds_to_allocate(
    service: berth.Service, wait: Callable[[berth.Future[berth.Buffer]], object]
) -> float:
    times = []
    for _ in range(BURSTS):
        start = time.perf_counter()
        wait(service.allocate(SMALL_BYTES))
        times.append(time.perf_counter() - start)
    return statistics.median(times)


class CountingSelector(selectors.DefaultSelector):
    """Counts the times that a descriptor wakes the loop."""

    wakes = 0

    def select(self, timeout: float | None = None) -> Any:
        ready = super().select(timeout)
        self.wakes += bool(ready)
        return ready


def await_copies(service: berth.Service, size: int, tasks: int) -> tuple[int, float]:
    """Returns the wakes and the seconds. Each task awaits one copy at a time."""
    to = service.allocate(size).result()
    source = service.allocate_pinned(size).result()

    async def task() -> None:
        for _ in range(REQUESTS // tasks):
            await service.copy(to, source)

    async def all_tasks() -> None:
        await asyncio.gather(*(task() for _ in range(tasks)))

    selector = CountingSelector()
    with contextlib.closing(asyncio.SelectorEventLoop(selector)) as loop:
        start = time.perf_counter()
        loop.run_until_complete(all_tasks())
        return selector.wakes, time.perf_counter() - start


class Bench:
    def __init__(self, devices: str, peer: Path) -> None:
        self._devices = devices
        self._peer = peer

    @contextlib.contextmanager
    def _service(self) -> Iterator[berth.Service]:
        with berth.Service(self._devices) as service:
            yield service

    def _in_cpp(self, what: str, argument: object) -> float:
        return float(
            subprocess.check_output([self._peer, self._devices, what, str(argument)])
        )

    def small_copies(self) -> Round:
        with self._service() as service:
            to = service.allocate(SMALL_BYTES).result()
            pinned = service.allocate_pinned(SMALL_BYTES).result()

            array = np.ones(SMALL_BYTES, "uint8")

            def from_(source: Any) -> float:
                return 1e6 * seconds_to_submit(service.copy, to, source, lambda: None)

            figures = {
                "submit from a pinned Buffer, us": from_(pinned),
                "submit from a NumPy array, us": from_(array),
                "submit from that array as a Buffer, us": from_(
                    service.from_dlpack(array)
                ),
            }
            if importlib.util.find_spec("torch"):
                figures |= self._beside_torch(to, pinned, from_)
        for source, measure in [
            ("a pinned Buffer", "small-pinned"),
            ("a NumPy array", "small-borrowed"),
        ]:
            cpp = 1e6 * self._in_cpp(measure, SMALL_BYTES)
            extra = figures[f"submit from {source}, us"] - cpp
            figures[f"submit from {source}, us over C++ (target 1.5)"] = extra
        if theirs := figures.get("Tensor.copy_, us"):
            for name, ours in list(figures.items()):
                if name.startswith("submit") and name.endswith(", us"):
                    ratio = f"{name.removesuffix(', us')}, over Tensor.copy_ (target 1)"
                    figures[ratio] = ours / theirs
        return figures

    @staticmethod
    def _beside_torch(
        to: berth.Buffer, pinned: berth.Buffer, from_: Callable[[Any], float]
    ) -> Round:
        import torch

        destination = torch.from_dlpack(to)
        on_gpu = destination.is_cuda

        def copy_async(first: Any, second: Any) -> Any:
            return first.copy_(second, non_blocking=True)

        seconds = seconds_to_submit(
            copy_async if on_gpu else torch.Tensor.copy_,
            destination,
            torch.from_dlpack(pinned),
            torch.cuda.synchronize if on_gpu else lambda: None,
        )
        return {
            "submit from a tensor, us": from_(
                torch.ones(SMALL_BYTES, dtype=torch.uint8)
            ),
            "Tensor.copy_, us": 1e6 * seconds,
        }

    def block_list(self) -> Round:
        with self._service() as service:
            to = service.allocate((REQUESTS, 64)).result()
            source = service.allocate_pinned((REQUESTS, 64)).result()
            blocks = np.arange(REQUESTS)
            shuffled = np.random.default_rng(1).permutation(REQUESTS)

            def send() -> berth.Future[None]:
                copies = berth.CopyList().add_blocks(to, source, shuffled, blocks)
                return service.copy_many(copies)

            seconds = seconds_to_finish(send)
            tracemalloc.start()
            send().result()
            _, peak_bytes = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        return {
            "10,000 blocks of 64 B, ns for each": 1e9 * seconds / REQUESTS,
            "10,000 blocks of 64 B, peak bytes of Python objects": peak_bytes,
        }

    def awaited_copies(self) -> Round:
        figures = {}
        for kib, tasks in [(4, 1), (4, REQUESTS), (256, 1), (256, 100)]:
            with self._service() as service:
                wakes, seconds = await_copies(service, kib << 10, tasks)
            name = f"10,000 copies of {kib} KiB, {tasks:,} at a time"
            figures[f"{name}, wakes of the loop"] = float(wakes)
            figures[f"{name}, us for each"] = 1e6 * seconds / REQUESTS
        return figures

    def python_policy(self) -> Round:
        figures = {}
        policies: dict[str, berth.typing.Policy] = {
            "built-in": "balanced",
            "Python": lambda request, candidate: -candidate.load.free_bytes,
        }
        for name, policy in policies.items():
            with berth.Service("cpu=8x64MiB", policy=policy) as service:
                for state, wait in [("free", block), ("held", spin)]:
                    seconds = seconds_to_allocate(service, wait)
                    figures[f"allocate, {name} policy, GIL {state}, us"] = 1e6 * seconds
        return figures

    def bulk_copy(self) -> Round:
        with self._service() as service:
            to = service.allocate(BULK_BYTES).result()
            # NumPy would ask for huge pages, which the C++ side does not have.
            source = np.frombuffer(mmap.mmap(-1, BULK_BYTES, mmap.MAP_PRIVATE), "uint8")
            source[:] = 1
            seconds = seconds_to_finish(lambda: service.copy(to, source))
        cpp = self._in_cpp("bulk", BULK_BYTES)
        return {
            "upload 256 MiB, GB/s": BULK_BYTES / seconds / 1e9,
            "upload 256 MiB, rate over C++ (target 0.95)": cpp / seconds,
        }

    def load(self, path: Path) -> Round:
        with self._service() as service:
            seconds = seconds_to_finish(lambda: service.load(path))
        cpp = self._in_cpp("load", path)
        return {
            "load 256 tensors of 1 MiB, GB/s": BULK_BYTES / seconds / 1e9,
            "load 256 tensors of 1 MiB, rate over C++ (target 0.95)": cpp / seconds,
        }

    def write_checkpoint(self, path: Path) -> None:
        with self._service() as service:
            rows = service.allocate((256, BULK_BYTES // 256), zeroed=True).result()
            tensors = {f"layers.{i}.weight": rows[i] for i in range(len(rows))}
            berth.save_checkpoint(service, path, tensors).result()


def report(measure: Callable[[], Round], count: int) -> None:
    rounds = [measure() for _ in range(count)]
    for name in rounds[0]:
        values = [one[name] for one in rounds]
        median, least, most = statistics.median(values), min(values), max(values)
        print(f"{name:66} {median:8.4g}  ({least:.4g} to {most:.4g})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="the program berth_python_peer")
    parser.add_argument("--devices", default="cpu=1GiB")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    bench = Bench(arguments.devices, arguments.peer.resolve())
    for measure in (
        bench.small_copies,
        bench.block_list,
        bench.awaited_copies,
        bench.python_policy,
        bench.bulk_copy,
    ):
        report(measure, arguments.rounds)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        bench.write_checkpoint(path)
        report(lambda: bench.load(path), arguments.rounds)


if __name__ == "__main__":
    main()
