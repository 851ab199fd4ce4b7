"""A DeviceInterface for torch._dynamo."""

from typing import Any

import torch
from torch._dynamo.device_interface import CpuInterface, CudaInterface

from berth import accelerator
from berth.accelerator import _devices
from berth.accelerator._devices import DeviceLike


class _CpuInterface(CpuInterface):
    """Adds the streams that CpuInterface lacks. CPU kernels run as they are called,
    so these streams do nothing."""

    Stream = torch.Stream
    stream = staticmethod(torch.cpu.stream)

    @staticmethod
    def current_stream(device: DeviceLike = None) -> torch.Stream:
        return torch.Stream(device="cpu")

    @staticmethod
    def set_stream(stream: torch.Stream) -> None:
        pass

    @staticmethod
    def _set_stream_by_id(stream_id: int, device_index: int, device_type: int) -> None:
        pass


# Compiled kernels must run on PyTorch's current stream, and Inductor reads device
# properties that only PyTorch has. So both come from PyTorch's own interface.
_Base: Any = (
    CudaInterface if accelerator.current_accelerator() == "cuda" else _CpuInterface
)


class DeviceInterface(_Base):
    """Berth's devices, memory figures and dtypes, with PyTorch's streams.

    register_interface_for_device(accelerator.current_accelerator(), DeviceInterface)
    """

    device = accelerator.device_index

    class Worker(_Base.Worker):
        """What a compile worker may call. It must not use the driver."""

        if _Base is _CpuInterface:

            @staticmethod
            def set_device(device: int) -> None:
                _devices.checked(device)

            @staticmethod
            def current_device() -> int:
                return accelerator.current_device_index()

    current_device = staticmethod(accelerator.current_device_index)
    set_device = staticmethod(accelerator.set_device_index)
    device_count = staticmethod(accelerator.device_count)
    is_available = staticmethod(accelerator.is_available)
    synchronize = staticmethod(accelerator.synchronize)
    memory_allocated = staticmethod(accelerator.memory_allocated)

    @staticmethod
    def exchange_device(device: int) -> int:
        return _devices.backend().exchange_device(device)

    @staticmethod
    def maybe_exchange_device(device: int) -> int:
        return _devices.backend().maybe_exchange_device(device)

    @staticmethod
    def is_bf16_supported(including_emulation: bool = False) -> bool:
        support = accelerator.get_device().properties.capabilities.dtypes["bfloat16"]
        return support == "native" or (including_emulation and support == "emulated")
