"""Delivers replies to asyncio tasks and to done callbacks.

Berth's threads only add an integer token to a CompletionQueue, which needs no
GIL. The queue's descriptor becomes readable once for a whole batch of tokens.
An event loop, or the callback thread, then looks up what waits for each.
"""

import asyncio
import contextvars
import inspect
import itertools
import logging
import os
import select
import threading
import weakref
from collections.abc import Callable, Generator
from typing import Any, NoReturn, TypeVar

from berth._core import CompletionQueue, Future, withdraw
from berth._errors import InvalidTypeError

T = TypeVar("T")

_logger = logging.getLogger("berth")
_tokens = itertools.count()


class _LoopWaiters:
    """The tasks of one event loop that await replies."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._queue = CompletionQueue()
        self._waiters: dict[int, asyncio.Future[None]] = {}
        # An empty context, or the loop would keep the first task's for good.
        contextvars.Context().run(loop.add_reader, self._queue.fileno(), self._wake)

    def add(self, future: Future[Any], waiter: asyncio.Future[None]) -> None:
        token = next(_tokens)
        self._waiters[token] = waiter
        self._queue.add_when_done(future, token)

    def _wake(self) -> None:
        for token in self._queue.take():
            waiter = self._waiters.pop(token)
            if not waiter.cancelled():
                waiter.set_result(None)


# Only the loop's reader refers to each value, so closing the loop frees it.
_loops: weakref.WeakKeyDictionary[
    asyncio.AbstractEventLoop, weakref.ref[_LoopWaiters]
] = weakref.WeakKeyDictionary()


def _waiter_for(future: Future[Any]) -> asyncio.Future[None]:
    loop = asyncio.get_running_loop()
    known = _loops.get(loop)
    waiters = known() if known else None
    if waiters is None:
        waiters = _LoopWaiters(loop)
        _loops[loop] = weakref.ref(waiters)
    waiter = loop.create_future()
    waiters.add(future, waiter)
    return waiter


def wait(future: Future[T]) -> Generator[Any, None, T]:
    """Future.__await__."""
    try:
        # A small copy takes about as long as one turn of the loop, and a turn costs
        # much less than putting the loop to sleep and waking it.
        if not future.done():
            yield
        if not future.done():
            yield from _waiter_for(future)
    except asyncio.CancelledError:
        withdraw(future)
        raise
    return future.result()


# A Future is also a coroutine. asyncio would otherwise wrap it in one, and a task
# that is cancelled before its first step would not cancel the request.


def send(future: Future[Any], _value: object) -> object:
    """Future.send."""
    if future.done():
        try:
            value = future.result()
        except StopIteration as error:
            # asyncio would take it for the coroutine's return.
            raise RuntimeError("the request raised StopIteration") from error
        raise StopIteration(value)
    return next(iter(_waiter_for(future)))


def throw(
    future: Future[Any], error: BaseException | type[BaseException], *_rest: object
) -> NoReturn:
    """Future.throw."""
    raised = error() if isinstance(error, type) else error
    if isinstance(raised, asyncio.CancelledError):
        withdraw(future)
    raise raised


def _call(callback: Callable[[Future[T]], object], future: Future[T]) -> None:
    try:
        callback(future)
    except Exception:
        _logger.exception("a done callback raised")


class _CallbackThread:
    """Runs done callbacks, one at a time, in the order of the replies."""

    def __init__(self) -> None:
        self._queue = CompletionQueue()
        self._callbacks: dict[int, tuple[Callable[[Any], object], Future[Any]]] = {}
        self._progress = threading.Condition()
        self._unfinished = 0
        threading.Thread(target=self._run, name="berth-callbacks", daemon=True).start()

    def add(self, future: Future[T], callback: Callable[[Future[T]], object]) -> None:
        token = next(_tokens)
        with self._progress:
            self._unfinished += 1
        self._callbacks[token] = callback, future
        self._queue.add_when_done(future, token)

    def finish(self, patience: float) -> None:
        """Waits for the callbacks, unless none returns for `patience` seconds."""
        with self._progress:
            while self._unfinished and self._progress.wait(patience):
                pass

    def _run(self) -> None:
        poller = select.poll()
        poller.register(self._queue, select.POLLIN)
        while poller.poll():
            for token in self._queue.take():
                try:
                    _call(*self._callbacks.pop(token))
                except BaseException:
                    # Such as SystemExit, which would end this thread.
                    _logger.exception("a done callback raised")
                with self._progress:
                    self._unfinished -= 1
                    self._progress.notify()


_callback_thread: _CallbackThread | None = None
_callback_thread_lock = threading.Lock()


def add_done_callback(
    future: Future[T], callback: Callable[[Future[T]], object]
) -> None:
    """Future.add_done_callback."""
    global _callback_thread
    if inspect.iscoroutinefunction(callback):
        raise InvalidTypeError("a done callback cannot be an async function")
    if future.done():
        _call(callback, future)
        return
    with _callback_thread_lock:
        if _callback_thread is None:
            _callback_thread = _CallbackThread()
    _callback_thread.add(future, callback)


def finish_callbacks() -> None:
    """Lets the callbacks of the last requests run, at exit."""
    if _callback_thread is not None:
        _callback_thread.finish(patience=5)


def _forget_parent() -> None:
    # A child has no callback thread, and shares the queues' descriptors.
    global _callback_thread, _callback_thread_lock
    _callback_thread = None
    _callback_thread_lock = threading.Lock()
    _loops.clear()


os.register_at_fork(after_in_child=_forget_parent)
