"""An AcceleratorBackend for ModelExpress."""

import torch

from berth import accelerator
from berth._core import Capabilities
from berth.accelerator import _devices
from berth.torch import uses_allocator

__all__ = ["BerthAcceleratorBackend"]


def _capabilities() -> Capabilities:
    return accelerator.get_device().properties.capabilities


class BerthAcceleratorBackend:
    """Satisfies modelexpress.accelerators.AcceleratorBackend.

    The `supports_` methods report what the current device and its driver can do.
    """

    @property
    def name(self) -> str:
        """The back end's name, such as "cuda", which ModelExpress matches peers by."""
        return _devices.backend().name

    @property
    def torch_device_type(self) -> str:
        return _devices.backend().torch_device_type

    @property
    def nixl_mem_type(self) -> str:
        return _devices.backend().nixl_memory_type

    def set_device(self, device_id: int) -> None:
        accelerator.set_device_index(device_id)

    def current_device(self) -> int:
        return accelerator.current_device_index()

    def synchronize(self, device_id: int | None = None) -> None:
        accelerator.synchronize(device_id)

    def empty_cache(self) -> None:
        """Empties Berth's caches, and that of PyTorch's own allocator."""
        accelerator.empty_cache()
        torch.cuda.empty_cache()

    def torch_device(self, device_id: int) -> torch.device:
        return torch.device(self.torch_device_type, device_id)

    def is_accel_tensor(self, tensor: torch.Tensor) -> bool:
        return bool(tensor.device.type == self.torch_device_type)

    def supports_rdma_p2p(self) -> bool:
        """Whether a network card can access the memory of PyTorch's tensors."""
        can = _capabilities()
        return can.gpudirect_rdma and (can.registrable_pooled or not uses_allocator())

    def supports_pool_reg(self) -> bool:
        """Whether tensors lie in whole driver allocations, which can be registered.

        ModelExpress finds those with cuMemGetAddressRange. A tensor from Berth's
        allocator can span several pages, each of which is an allocation.
        """
        can = _capabilities()
        is_paged = uses_allocator() and can.virtual_memory
        return can.gpudirect_rdma and can.registrable_dedicated and not is_paged

    def supports_vmm(self) -> bool:
        """Whether ModelExpress can use its own CUDA virtual memory allocator.

        That needs a torch.cuda.MemPool, which only PyTorch's own allocator has.
        """
        has_vmm = self.name == "cuda" and _capabilities().virtual_memory
        return has_vmm and not uses_allocator()

    def supports_gds(self) -> bool:
        return _capabilities().gpudirect_storage
