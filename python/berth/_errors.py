"""The exceptions. Each stands for one of the C++ library's status codes."""

import concurrent.futures
from typing import Literal

Reason = Literal["queue_full", "draining", "stalled", "never_fits", "still_running"]


class Error(Exception):
    """The base of every exception that Berth raises.

    Attributes:
        reason: More detail than the class gives, or None.
    """

    reason: Reason | None = None


class InvalidArgumentError(Error, ValueError):
    """The request is wrong. The message has the offending values."""


class InvalidTypeError(InvalidArgumentError, TypeError):
    """An argument is of the wrong type, or there is no such option."""


class OutOfRangeError(InvalidArgumentError, IndexError):
    """An index, a slice or a part of a file is out of range."""


class ExportError(InvalidArgumentError, BufferError):
    """The buffer cannot be shared in the way that the consumer asked for."""


class OutOfMemoryError(Error, MemoryError):
    """No device has room. If `reason` is "never_fits", waiting cannot help."""


class DeadlineExceededError(Error, TimeoutError):
    """A deadline, a `wait` or a `timeout` ran out."""


class CancelledError(Error, concurrent.futures.CancelledError):
    """The request was cancelled, by Future.cancel or by a shutdown."""


class UnavailableError(Error):
    """A queue is full, or a device or node cannot take requests for now."""


class DataLossError(Error):
    """A device has failed, a node is lost, or a file was changed or cut short."""


class FailedPreconditionError(Error, RuntimeError):
    """The service has shut down, or belongs to the parent of this process."""


class UnimplementedError(Error, NotImplementedError):
    """The device's back end lacks the feature."""


class NotFoundError(Error, LookupError):
    """There is no such device, driver or node."""


class MissingFileError(NotFoundError, FileNotFoundError):
    """There is no such file."""


class AlreadyExistsError(Error):
    """The file exists, or the node has been added already."""


class PermissionDeniedError(Error, PermissionError):
    """The operating system refused, or a certificate was not accepted."""


class InternalError(Error, RuntimeError):
    """The driver refused a call, or your own placement policy raised."""
