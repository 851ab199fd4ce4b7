"""A device plugin for LMCache, which pins LMCache's host memory through Berth.

LMCache finds it by the entry point `lmcache.device_plugins`. Select it by setting
LMCACHE_DEVICE_BACKEND=berth.
"""

import ctypes
import logging
import mmap
import os
from typing import Any

import torch
from lmcache.v1.platform.base.pin_memory import PinMemoryBackend
from lmcache.v1.platform.devices.cpu import CpuDeviceSpec
from lmcache.v1.platform.devices.cpu.stub_cpu_device import StubCPUDevice
from lmcache.v1.platform.devices.cuda import CudaDeviceSpec

from berth import Buffer, Error, accelerator

__all__ = ["BerthDeviceSpec", "BerthPinMemoryBackend"]

_logger = logging.getLogger("berth")
# Each range stays pinned while its buffer is here.
_pinned: dict[int, Buffer] = {}


def _pin(memory: Any) -> int:
    buffer = accelerator.service().pin(memory).result()
    _pinned[buffer.data_ptr()] = buffer
    return buffer.data_ptr()


def _unpin(ptr: int) -> bool:
    return _pinned.pop(ptr, None) is not None


def _allocate_pinned(size: int, flags: int = 0) -> int:
    # Not from the pinned pool, whose limit LMCache's cache often exceeds. LMCache
    # needs whole pages, for O_DIRECT.
    return _pin(mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE))


class BerthPinMemoryBackend(PinMemoryBackend):
    """Pins ranges with Service.pin, for every GPU of the process."""

    def pin_memory(self, ptr: int, size: int, flags: int = 0) -> bool:
        """Returns whether the range is pinned, and logs why if it is not."""
        try:
            _pin((ctypes.c_char * size).from_address(ptr))
        except Error as error:
            _logger.warning("%s", error)
            return False
        return True

    def unpin_memory(self, ptr: int) -> bool:
        """Returns whether a range that starts at `ptr` was pinned."""
        return _unpin(ptr)

    @property
    def is_pin_supported(self) -> bool:
        return accelerator.get_device().properties.capabilities.pinning


def _is_selected() -> bool:
    return os.environ.get("LMCACHE_DEVICE_BACKEND", "").strip().lower() == "berth"


# LMCache's kernels, streams and IPC stay those of its own back end.
_BuiltInSpec: Any = CudaDeviceSpec if torch.cuda.is_available() else CpuDeviceSpec


class BerthDeviceSpec(_BuiltInSpec):
    """LMCache's cuda back end, or its cpu one without a GPU, with Berth's pinning."""

    @property
    def backend_name(self) -> str:
        return "berth"

    @property
    def torch_module_name(self) -> str:
        if self.device_type != "cpu":
            return str(super().torch_module_name)
        # LMCache looks this name up in torch. Its own cpu back end uses this class
        # there, because torch.cpu lacks much of a device module.
        vars(torch).setdefault("berth_cpu", StubCPUDevice("cpu"))
        return "berth_cpu"

    def is_available(self) -> bool:
        # LMCache refuses to start if two back ends for a device type are available,
        # so merely installing Berth must not make this one so.
        return _is_selected()

    @property
    def pin_memory_backend(self) -> type[PinMemoryBackend]:
        return BerthPinMemoryBackend

    def get_ops(self) -> Any:
        # LMCache binds its native operations to the instance, so these go there too.
        operations = super().get_ops()
        operations.alloc_pinned_ptr = _allocate_pinned
        operations.free_pinned_ptr = _unpin
        return operations
