"""Capture and replay, as in torch.accelerator.graphs."""

import itertools
from typing import Self

from berth import _core
from berth._core import Stream
from berth._errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    UnimplementedError,
)
from berth.accelerator._devices import get_device
from berth.typing import Buffers

__all__ = ["Graph"]

_ERROR_MODES = ("default", "global", "thread_local", "relaxed")
_pool_numbers = itertools.count(1)


class Graph:
    """Captures the work that is queued on the current stream inside `with graph:`.

    The current stream must not be the default stream. Memory cannot be allocated
    during a capture, so allocate what the work uses beforehand.

    Args:
        keep_graph: Has no effect, since the graph is always instantiated at once.
        pool: What pool() returns. Berth's graphs own no memory to share.
        capture_error_mode: Checked, but every capture is "thread_local".
        buffers: The buffers that the work uses, for the graph to keep alive.
    """

    def __init__(
        self,
        keep_graph: bool = False,
        *,
        pool: tuple[int, int] | None = None,
        capture_error_mode: str = "default",
        buffers: Buffers = (),
    ) -> None:
        if capture_error_mode not in _ERROR_MODES:
            raise InvalidArgumentError(
                f'capture_error_mode is "{capture_error_mode}", and must be one of: '
                + ", ".join(_ERROR_MODES)
            )
        self._pool = pool or (0, next(_pool_numbers))
        self._buffers = buffers
        self._capture: _core.GraphCapture | None = None
        self._graph: _core.Graph | None = None
        self._device_index = 0

    def capture_begin(self) -> None:
        """Begins to capture on this thread's current stream."""
        if self._capture or self._graph:
            raise FailedPreconditionError(
                "this graph has a capture already; call reset() first"
            )
        stream = Stream.current(get_device())
        self._capture = _core.GraphCapture(stream, self._buffers)
        self._device_index = stream.device_index

    def capture_end(self) -> None:
        """Ends the capture, on the thread that began it."""
        capture, self._capture = self._capture, None
        if capture is None:
            raise FailedPreconditionError("no capture has begun")
        self._graph = capture.end()

    def instantiate(self) -> None:
        """Checks that there is a graph, which capture_end has instantiated."""
        self._captured()

    def replay(self) -> None:
        """Queues the captured work on the current stream of the graph's device."""
        self._captured().replay(Stream.current(get_device(self._device_index)))

    def reset(self) -> None:
        """Drops the graph, so that this object can capture again."""
        self._capture = self._graph = None

    def pool(self) -> tuple[int, int]:
        """An identifier to pass as another graph's `pool`."""
        self._captured()
        return self._pool

    def enable_debug_mode(self) -> None:
        """Not supported, since Berth keeps only the instantiated graph."""
        raise UnimplementedError("Berth cannot dump a graph")

    def debug_dump(self, path: str) -> None:
        """Not supported, since Berth keeps only the instantiated graph."""
        self.enable_debug_mode()

    def __enter__(self) -> Self:
        self.capture_begin()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *rest: object) -> None:
        if error_type is None:
            self.capture_end()
        else:
            # Half a graph must not be replayed.
            self.reset()

    def _captured(self) -> _core.Graph:
        if self._graph is None:
            raise FailedPreconditionError("nothing has been captured")
        return self._graph
