"""Turns a PyTorch memory snapshot into a trace."""

import csv
import pickle
from collections.abc import Iterator
from typing import Any, NoReturn

from berth._errors import AlreadyExistsError, InvalidArgumentError, MissingFileError
from berth.typing import Path


class _DataUnpickler(pickle.Unpickler):
    """Reads only numbers, text and containers, so a file cannot run code."""

    def find_class(self, module: str, name: str, /) -> NoReturn:
        raise pickle.UnpicklingError(f"it would build the object {module}.{name}")


def _live_blocks(snapshot: dict[str, Any], device: int) -> Iterator[tuple[int, int]]:
    """The address and size of each block in use when the snapshot was taken."""
    for segment in snapshot.get("segments", ()):
        if segment["device"] != device:
            continue
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"] != "inactive":
                yield address, block.get("requested_size", block["size"])
            address += block["size"]


def _requests(snapshot: dict[str, Any]) -> Iterator[tuple[int, int, int]]:
    """The start, size and end of each allocation, on every device."""
    traces = [
        # Old snapshots have no times, so an event counts as a microsecond.
        [(int(event.get("time_us", step)), event) for step, event in enumerate(events)]
        for events in snapshot["device_traces"]
    ]
    times = [time for events in traces for time, _ in events]
    if not times:
        raise ValueError(
            "it has no events; call torch.cuda.memory._record_memory_history() first"
        )
    first, last = min(times), max(times) + 1
    for device, events in enumerate(traces):
        live: dict[int, tuple[int, int]] = {}
        for time, event in events:
            if event["action"] == "alloc":
                if event["addr"] in live:
                    raise ValueError(f"{event['addr']:#x} is allocated twice")
                live[event["addr"]] = time, event["size"]
            elif event["action"] == "free_completed":
                # The history is a ring buffer, which may have lost the allocation.
                start, size = live.pop(event["addr"], (first, event["size"]))
                yield start, size, max(time, start)
            elif event["action"] == "oom":
                yield time, event["size"], time
        for address, size in _live_blocks(snapshot, device):
            live.setdefault(address, (first, size))
        for start, size in live.values():
            yield start, size, last


def convert_snapshot(snapshot: Path, trace: Path) -> None:
    """Writes the allocations of a PyTorch memory snapshot as a `berth` trace.

    Args:
        snapshot: A file from `torch.cuda.memory._dump_snapshot`. It is read as data
            only, and is refused if it names any class or function.
        trace: The CSV file to write, which must not exist.
    """
    try:
        with open(snapshot, "rb") as file:
            requests = sorted(
                _requests(_DataUnpickler(file).load()), key=lambda r: r[0]
            )
        rows = [
            (start - requests[0][0], int(size), end - start)
            for start, size, end in requests
        ]
    except FileNotFoundError as error:
        raise MissingFileError(f"{snapshot}: there is no such file") from error
    # A damaged pickle, or other data, can raise nearly anything.
    except Exception as error:
        cause = f"it has no key {error}" if isinstance(error, KeyError) else error
        raise InvalidArgumentError(
            f"{snapshot} cannot be read as a PyTorch memory snapshot: {cause}"
        ) from error
    try:
        with open(trace, "x", newline="", encoding="ascii") as out:
            csv.writer(out).writerows([("arrival_us", "bytes", "duration_us"), *rows])
    except FileExistsError as error:
        raise AlreadyExistsError(f"{trace} exists already") from error
