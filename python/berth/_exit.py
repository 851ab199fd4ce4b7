"""Finishes Berth's work at exit, while Python can still run its callbacks."""

import atexit
import contextlib
import os
import sys
import weakref

from berth import _core

# Each object, with the name of the method that closes it.
_open: weakref.WeakKeyDictionary[object, str] = weakref.WeakKeyDictionary()


def close_at_exit(resource: object, method: str) -> None:
    _open[resource] = method


def _at_exit() -> None:
    # The stack takes each step even if an earlier one raises. Last in, first out.
    with contextlib.ExitStack() as steps:
        steps.callback(_core.close_interpreter)
        # It is imported on first use, since asyncio is slow to import.
        if waiting := sys.modules.get("berth._waiting"):
            steps.callback(waiting.finish_callbacks)
        for resource, method in list(_open.items()):
            steps.callback(getattr(resource, method))
        _core.shut_down_services()


def register() -> None:
    atexit.register(_at_exit)
    os.register_at_fork(after_in_child=_open.clear)
