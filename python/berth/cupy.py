"""Berth as CuPy's allocator."""

import functools

import cupy

from berth import _core, _errors, accelerator

__all__ = ["OutOfMemoryError", "use_allocator"]


class OutOfMemoryError(_errors.OutOfMemoryError, cupy.cuda.memory.OutOfMemoryError):
    """Both Berth's exception and CuPy's, so that a handler for either catches it."""

    def __init__(self, message: str, size: int, allocated: int) -> None:
        cupy.cuda.memory.OutOfMemoryError.__init__(self, size, allocated)
        self.args = message, size, allocated

    def __str__(self) -> str:
        return str(self.args[0])

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), self.args


# A stream that orders the reuse of memory must last as long as the process.
_ordering_streams: dict[int, object] = {}


def _allocate(size: int, stream_ordered: bool) -> cupy.cuda.MemoryPointer:
    gpu = cupy.cuda.runtime.getDevice()
    stream = cupy.cuda.get_current_stream()
    if stream_ordered:
        _ordering_streams.setdefault(stream.ptr, stream)
    try:
        owner = _core.HookMemory(gpu, size, stream.ptr, stream_ordered)
    except _errors.OutOfMemoryError as error:
        both = OutOfMemoryError(str(error), size, accelerator.memory_allocated(gpu))
        both.reason = error.reason
        raise both from None
    memory = cupy.cuda.UnownedMemory(owner.address, size, owner, gpu)
    return cupy.cuda.MemoryPointer(memory, 0)


def use_allocator(*, stream_ordered: bool = False) -> None:
    """Makes CuPy allocate its arrays from berth.accelerator.service().

    Each array is allocated for CuPy's current device and stream. By default it may
    then be used on any stream, because freed memory is reused only once all the
    work that was queued at the free has finished.

    Args:
        stream_ordered: Promises that each array is used only on the stream that
            was current when it was made, as CuPy's own pool assumes. Freed memory
            is then reused on that stream at once.
    """
    cupy.cuda.set_allocator(functools.partial(_allocate, stream_ordered=stream_ordered))
