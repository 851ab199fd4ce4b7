"""Berth for PyTorch: its allocator, pinned tensors and checkpoint loading.

DeviceInterface, for torch._dynamo, is here too.
"""

from typing import TYPE_CHECKING, Any

from berth.torch._allocator import use_allocator, uses_allocator
from berth.torch._tensors import empty_pinned, load_file, pin_memory

if TYPE_CHECKING:
    from berth.torch._dynamo import DeviceInterface

__all__ = [
    "DeviceInterface",
    "empty_pinned",
    "load_file",
    "pin_memory",
    "use_allocator",
    "uses_allocator",
]


def __getattr__(name: str) -> Any:
    # Importing torch._dynamo takes seconds, so only its users pay for it.
    if name != "DeviceInterface":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from berth.torch._dynamo import DeviceInterface

    return DeviceInterface
