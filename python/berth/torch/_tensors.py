"""Tensors whose memory is Berth's: pinned ones, and a checkpoint's."""

from collections.abc import Sequence

import torch

from berth import accelerator
from berth._core import Buffer, Checkpoint, Service
from berth._errors import InvalidArgumentError
from berth.torch._allocator import uses_allocator
from berth.typing import Path

# A tensor of a checkpoint starts at a multiple of this.
_ALIGNMENT = 256
_MIB = 1 << 20


def empty_pinned(
    size: int | Sequence[int],
    dtype: torch.dtype | None = None,
    *,
    service: Service | None = None,
) -> torch.Tensor:
    """Like torch.empty(size, pin_memory=True), from a service's pinned pool.

    By default the service is berth.accelerator.service(). When the tensor is freed,
    its memory is not reused until the work then queued on the service's GPUs has
    finished, so a copy with non_blocking=True may outlive it. Service.copy takes
    the tensor for any other array, and stages it; give that a pinned Buffer instead.
    """
    pool = service or accelerator.service()
    buffer = pool.allocate_pinned(size, dtype or torch.get_default_dtype()).result()
    return torch.from_dlpack(buffer)


def pin_memory(tensor: torch.Tensor, *, service: Service | None = None) -> torch.Tensor:
    """Like Tensor.pin_memory: a contiguous copy in memory from empty_pinned."""
    return empty_pinned(tensor.shape, tensor.dtype, service=service).copy_(tensor)


def _to_tensor(buffer: Buffer) -> torch.Tensor:
    if buffer.dtype == "fp4":
        return torch.from_dlpack(buffer.view("uint8")).view(torch.float4_e2m1fn_x2)
    return torch.from_dlpack(buffer)


def _service_for(device: torch.device, checkpoint: Checkpoint) -> Service:
    """Unless PyTorch allocates from Berth, a service for this load alone.

    A lasting service would cache the memory once the tensors are freed, where
    PyTorch's allocator cannot have it.
    """
    if device.type == "cpu":
        needed = sum(tensor.nbytes + _ALIGNMENT for tensor in checkpoint.tensors)
        # A device's size is rounded down to whole pages.
        return Service(f"cpu={needed + needed // 8 + 64 * _MIB}")
    if device.type != "cuda":
        raise InvalidArgumentError(f"the device is {device}, and must be cpu or cuda")
    if uses_allocator():
        return accelerator.service(device)
    index = torch.cuda.current_device() if device.index is None else device.index
    return Service(f"cuda:{index}", copy_kernel=False)


def load_file(
    filename: Path, device: str | int | torch.device = "cpu", *, backend: str = "mmap"
) -> dict[str, torch.Tensor]:
    """Loads a checkpoint, in place of safetensors.torch.load_file.

    The tensors share one allocation, which is freed with the last of them.

    Args:
        filename: A safetensors file, or anything else that Service.load takes.
        device: Where to put the tensors. An integer is a CUDA device's index.
        backend: Has no effect, since Berth always reads with pread.
    """
    target = torch.device("cuda", device) if isinstance(device, int) else device
    checkpoint = Checkpoint.open(filename)
    buffers = _service_for(torch.device(target), checkpoint).load(checkpoint).result()
    return {name: _to_tensor(buffer) for name, buffer in buffers.items()}
