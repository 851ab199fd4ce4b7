"""Replaces PyTorch's CUDA allocator."""

import ctypes
import warnings

import torch

from berth import _core
from berth._errors import FailedPreconditionError

_in_use = False


def uses_allocator() -> bool:
    """Whether use_allocator() has been called."""
    return _in_use


def use_allocator() -> None:
    """Makes PyTorch allocate its CUDA tensors from berth.accelerator.service().

    Call it before the first CUDA tensor. As with PyTorch's own allocator, call
    Tensor.record_stream for a tensor that is used on a second stream.

    It also turns torch.backends.cudnn.benchmark off, and keeps it off, because
    PyTorch supports that only with its own allocators.
    """
    global _in_use
    if _in_use:
        return
    if not torch.backends.cuda.is_built():
        raise FailedPreconditionError(
            f"PyTorch {torch.__version__} was built without CUDA, so it has no "
            "allocator to replace"
        )
    if torch.cuda.is_initialized():
        raise FailedPreconditionError(
            "PyTorch has initialised CUDA with its own allocator. Call "
            "use_allocator() before the first CUDA tensor"
        )
    library = _core.__file__
    hooks = ctypes.CDLL(library)

    def address_of(name: str) -> int | None:
        return ctypes.cast(getattr(hooks, name), ctypes.c_void_p).value

    allocator = torch.cuda.memory.CUDAPluggableAllocator(
        library, "berth_torch_alloc_ordered", "berth_torch_free_ordered"
    )
    allocator.allocator().set_record_stream_fn(address_of("berth_torch_record_stream"))
    allocator.allocator().set_reset_fn(address_of("berth_empty_cache"))
    _keep_cudnn_benchmark_off()
    torch.cuda.memory.change_current_allocator(allocator)
    _in_use = True


def _keep_cudnn_benchmark_off() -> None:
    """Makes convolutions choose their algorithms by cuDNN's heuristics.

    The benchmark asks the allocator for its cacheInfo. CUDAPluggableAllocator has
    no hook for that and raises, so every convolution would fail.
    """
    set_benchmark = torch._C._set_cudnn_benchmark

    def refuse(enabled: bool) -> None:
        set_benchmark(False)
        if enabled:
            warnings.warn(
                "torch.backends.cudnn.benchmark stays off, since PyTorch does not "
                "support it with another allocator than its own",
                stacklevel=3,
            )

    refuse(torch.backends.cudnn.benchmark)
    # The first is for cudnn.flags(), and the second for assignments.
    torch._C._set_cudnn_benchmark = refuse
    vars(type(torch.backends.cudnn))["benchmark"].setter = refuse
