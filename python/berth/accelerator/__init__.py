"""The functions of torch.accelerator and tensorplay.accelerator, without either.

The accelerator is cuda, or else cpu. It is never opencl, which PyTorch cannot use.
Devices are numbered as the driver numbers them. The current device is the
driver's, and so is shared with PyTorch and CuPy. The current stream is Berth's own.
"""

import threading
from typing import Any

from berth import _core
from berth._core import Stream
from berth.accelerator import _devices, graphs, memory, random
from berth.accelerator._devices import DeviceLike, get_device, service
from berth.accelerator.graphs import Graph
from berth.accelerator.memory import (
    empty_cache,
    empty_host_cache,
    get_memory_info,
    max_memory_allocated,
    max_memory_reserved,
    memory_allocated,
    memory_reserved,
    memory_stats,
    reset_accumulated_memory_stats,
    reset_peak_memory_stats,
)
from berth.typing import StreamLike

__all__ = [
    "Graph",
    "current_accelerator",
    "current_device_index",
    "current_stream",
    "device_count",
    "device_index",
    "empty_cache",
    "empty_host_cache",
    "get_device",
    "get_device_capability",
    "get_memory_info",
    "graphs",
    "is_available",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "random",
    "reset_accumulated_memory_stats",
    "reset_peak_memory_stats",
    "service",
    "set_device_index",
    "set_stream",
    "synchronize",
]


class DeviceType(str):
    """A name such as "cuda", with the attributes of a torch.device.

    PyTorch accepts it wherever it takes a device, and it equals that device.
    """

    index = None  # type: ignore[assignment]

    @property
    def type(self) -> str:
        return str(self)

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class DTypeSet(frozenset[str]):
    """Names of dtypes. `in` also takes the dtypes of PyTorch and NumPy."""

    def __contains__(self, dtype: object) -> bool:
        name = dtype.__name__ if isinstance(dtype, type) else str(dtype)
        return super().__contains__(name.rpartition(".")[2])


def current_accelerator(check_available: bool = False) -> DeviceType:
    """The accelerator's device type. Without a GPU it is "cpu", and not None.

    Berth chooses among the available back ends, so `check_available` has no effect.
    """
    return DeviceType(_devices.backend().torch_device_type)


def device_count() -> int:
    """The number of the accelerator's devices. Creates no context."""
    return _devices.backend().device_count()


def is_available() -> bool:
    """Whether the accelerator has a device. The cpu back end always has one."""
    return _devices.backend().is_available()


def current_device_index() -> int:
    """The index of this thread's current device."""
    return _devices.backend().current_device()


def set_device_index(device: DeviceLike, /) -> None:
    """Makes a device current on this thread. A negative index does nothing."""
    index = _devices.index_of(device, optional=False)
    if index >= 0:
        _devices.backend().set_device(_devices.checked(index))


class device_index:
    """Makes a device current inside a `with` block. None changes nothing."""

    def __init__(self, device: DeviceLike, /) -> None:
        self._index = -1 if device is None else _devices.index_of(device)
        self._previous: list[int] = []

    def __enter__(self) -> None:
        if self._index >= 0:
            index = _devices.checked(self._index)
            self._previous.append(_devices.backend().exchange_device(index))

    def __exit__(self, *exception: object) -> None:
        if self._index >= 0:
            _devices.backend().maybe_exchange_device(self._previous.pop())


def get_device_capability(device: DeviceLike = None) -> dict[str, Any]:
    """A dictionary whose key "supported_dtypes" has the types that the device
    computes with, natively or not."""
    dtypes = get_device(device).properties.capabilities.dtypes
    return {
        "supported_dtypes": DTypeSet(
            name for name, support in dtypes.items() if support != "none"
        )
    }


def current_stream(device: DeviceLike = None) -> Stream:
    """This thread's current stream on a device, at first the default stream."""
    return Stream.current(get_device(device))


# Keeps the other libraries' streams alive while they are current.
_thread = threading.local()


def set_stream(stream: StreamLike) -> None:
    """Makes a stream, and its device, current on this thread.

    The stream may be another library's, such as a torch.cuda.Stream.
    """
    if not isinstance(stream, Stream):
        device = get_device(getattr(stream, "device_index", None))
        stream = Stream.wrap(device, stream)
    set_device_index(stream.device_index)
    stream.make_current()
    vars(_thread)[str(stream.device_index)] = stream


def synchronize(device: DeviceLike = None) -> None:
    """Waits for every stream on a device, and for the requests to its service()."""
    chosen = get_device(device)
    chosen.synchronize().result()
    _core.synchronize_streams(chosen)
