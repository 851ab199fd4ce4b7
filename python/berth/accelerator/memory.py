"""Memory statistics and caches, as in torch.accelerator.memory.

They cover what is allocated from berth.accelerator.service(), which includes
PyTorch's and CuPy's memory after use_allocator().
"""

from collections import OrderedDict

from berth import _core
from berth.accelerator import _devices
from berth.accelerator._devices import DeviceLike, get_device

__all__ = [
    "empty_cache",
    "empty_host_cache",
    "get_memory_info",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_accumulated_memory_stats",
    "reset_peak_memory_stats",
]

# Each of PyTorch's statistics, and the one of Berth's that gives it. Berth counts
# a buffer until its last use has ended, so allocated and active are the same.
# None is for the free parts of split blocks, which Berth does not count.
_SOURCES = {
    "allocation": "allocation",
    "allocated_bytes": "allocated_bytes",
    "active": "allocation",
    "active_bytes": "allocated_bytes",
    "requested_bytes": "requested_bytes",
    "reserved_bytes": "reserved_bytes",
    "segment": "segment",
    "inactive_split": None,
    "inactive_split_bytes": None,
}


def empty_cache() -> None:
    """Returns every device's unused cached memory to the driver."""
    _core.empty_hook_caches()
    for service in _devices.started_services():
        service.device(0).empty_cache().result()


def empty_host_cache() -> None:
    """Returns unused cached pinned memory to the operating system."""
    for service in _devices.started_services():
        service.empty_host_cache().result()


def memory_stats(device: DeviceLike = None) -> OrderedDict[str, int]:
    """The allocator's statistics under PyTorch's keys, and Berth's own.

    Berth has one pool, which is reported as `large_pool`. PyTorch's and CuPy's
    tensors are cut from slabs of 32 MiB or more. The current bytes count the
    tensors, and all other figures count the slabs.
    """
    chosen = get_device(device)
    own = chosen.memory_stats().result().flatten()
    unused = _core.hook_unused_bytes(chosen.properties.ordinal)
    for key in ("allocated_bytes.all.current", "requested_bytes.all.current"):
        own[key] = max(own[key] - unused, 0)

    stats = own | {
        "num_device_alloc": own["segment.all.allocated"],
        "num_device_free": own["segment.all.freed"],
        # PyTorch's allocator counts these. Berth's does not.
        "num_alloc_retries": 0,
        "num_sync_all_streams": 0,
    }
    for name, source in _SOURCES.items():
        for metric in ("current", "peak", "allocated", "freed"):
            value = own[f"{source}.all.{metric}"] if source else 0
            stats[f"{name}.all.{metric}"] = value
            stats[f"{name}.large_pool.{metric}"] = value
            stats[f"{name}.small_pool.{metric}"] = 0
    return OrderedDict(sorted(stats.items()))


def memory_allocated(device: DeviceLike = None) -> int:
    """The bytes in live buffers and tensors."""
    return memory_stats(device)["allocated_bytes.all.current"]


def max_memory_allocated(device: DeviceLike = None) -> int:
    """The most bytes that were allocated at once."""
    return memory_stats(device)["allocated_bytes.all.peak"]


def memory_reserved(device: DeviceLike = None) -> int:
    """The bytes taken from the driver: live buffers and the cache."""
    return memory_stats(device)["reserved_bytes.all.current"]


def max_memory_reserved(device: DeviceLike = None) -> int:
    """The most bytes that were reserved at once."""
    return memory_stats(device)["reserved_bytes.all.peak"]


def reset_accumulated_memory_stats(device: DeviceLike = None) -> None:
    """Zeroes the "allocated" and "freed" totals, and "num_ooms"."""
    get_device(device).reset_accumulated_stats().result()


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    """Sets each "peak" to its current value."""
    get_device(device).reset_peak_stats().result()


def get_memory_info(device: DeviceLike = None) -> tuple[int, int]:
    """The free and total bytes. Berth's cached pages count as free."""
    load = get_device(device).stats().result()
    return load.free_bytes, load.total_bytes
