"""The current back end, and the process-wide service for each of its devices."""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, TypeAlias

from berth import _core
from berth._core import Accelerator, Device, Service
from berth._errors import InvalidArgumentError, InvalidTypeError, OutOfRangeError

DeviceLike: TypeAlias = Any
"""An index, a name such as "cuda:1", a torch.device, or None for the current one."""

_lock = threading.RLock()
_services: dict[int, Service] = {}
_deferred: dict[int, Callable[[Device], object]] = {}


@functools.cache
def backend() -> Accelerator:
    return _core.framework_accelerator()


def index_of(device: DeviceLike, *, optional: bool = True) -> int:
    """Reads a device argument by PyTorch's rules. The index is not checked."""
    if isinstance(device, int):
        return device
    index = None
    if device is not None:
        kind, index = _split(device)
        expected = backend().torch_device_type
        if kind != expected:
            raise InvalidArgumentError(
                f"{kind} doesn't match the current accelerator {expected}"
            )
    if index is not None:
        return index
    if not optional:
        raise InvalidArgumentError(
            f"expected an integer or a device with a specified index, not {device}"
        )
    return backend().current_device()


def _split(device: object) -> tuple[str, int | None]:
    if not isinstance(device, str) and not hasattr(device, "type"):
        raise InvalidTypeError(
            f"a device must be an integer, a name such as 'cuda:0' or a torch.device, not {device!r}"
        )
    kind, colon, number = str(device).partition(":")
    if colon and not number.isdecimal():
        raise InvalidDeviceError(f'"{device}" is not of the form TYPE or TYPE:INDEX')
    return kind, int(number) if colon else None


class InvalidDeviceError(OutOfRangeError, RuntimeError):
    """There is no such device. PyTorch raises RuntimeError for that."""


def checked(index: int) -> int:
    count = backend().device_count()
    if not 0 <= index < count:
        raise InvalidDeviceError(
            f"there is no device {index}: {backend().name} has {count}"
        )
    return index


def service(device: DeviceLike = None, /) -> Service:
    """The process-wide service whose one device is `device`.

    It starts on first use, so a GPU that the process does not use gets no context.
    The functions of this module, berth.torch and berth.cupy all use these services.
    """
    index = checked(index_of(device))
    with _lock:
        if index not in _services:
            name = backend().name
            started = (
                _core.hook_service(index)
                if name == "cuda"
                else _core.process_service(f"{name}:{index}")
            )
            if action := _deferred.pop(index, None):
                action(started.device(0))
            _services[index] = started
        return _services[index]


def get_device(device: DeviceLike = None, /) -> Device:
    """The berth.Device of service(device), as Stream and Event take it."""
    return service(device).device(0)


def started_services() -> list[Service]:
    with _lock:
        return list(_services.values())


def when_started(index: int, action: Callable[[Device], object]) -> None:
    """Runs `action` now or when the service starts, in place of any earlier one."""
    with _lock:
        if index in _services:
            action(_services[index].device(0))
        else:
            _deferred[index] = action


def _forget_parent() -> None:
    global _lock
    _lock = threading.RLock()
    _services.clear()


os.register_at_fork(after_in_child=_forget_parent)
