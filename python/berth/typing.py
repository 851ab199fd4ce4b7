"""The types of Berth's arguments and options."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import (
    Any,
    Literal,
    NamedTuple,
    Protocol,
    SupportsIndex,
    TypeAlias,
    TypedDict,
)

from berth._core import (
    Buffer,
    Candidate,
    Device,
    DrainNotice,
    Event,
    PlacementRequest,
    Pressure,
    RemoteBuffer,
    Stream,
)

Size: TypeAlias = SupportsIndex | str
"""Bytes, as an integer or a string such as "20GiB"."""

Shape: TypeAlias = Sequence[SupportsIndex] | Size
"""The size of each axis, a number of elements, or a size such as "20GiB"."""

DType: TypeAlias = Any
"""A name such as "float32", or a dtype of NumPy, PyTorch or a similar library."""

Array: TypeAlias = Any
"""A Buffer, RemoteBuffer or FileRange, or an object with the buffer protocol,
`__dlpack__` or `__cuda_array_interface__`."""

Indices: TypeAlias = Sequence[int] | Array
"""A list, tuple or range of integers, or a host array of them with one axis."""

Buffers: TypeAlias = Buffer | Iterable[Buffer] | Mapping[str, Buffer]
Path: TypeAlias = str | os.PathLike[str]
Priority: TypeAlias = Literal["normal", "urgent"]
Spread: TypeAlias = Literal["one_device", "distinct_gpus", "linked_gpus"]
Locality: TypeAlias = Literal["any_nodes", "one_node"]

Credentials: TypeAlias = Path | tuple[Path, Path, Path] | tuple[Path, Path, Path, Path]
"""A folder from `berth certs`, or (authority, certificate, key[, revocations])."""

StreamLike: TypeAlias = Stream | int | Any
"""A Stream, a cudaStream_t, or the CUDA stream of PyTorch, CuPy or cuda.core."""

After: TypeAlias = StreamLike | Event | None
"""A stream, an Event or a torch.cuda.Event, whose work a request waits for."""


class ScoringPolicy(Protocol):
    """A placement policy that is an object.

    It may also have `choose(request, candidates)`, which returns a device's index
    and replaces the choice of the lowest score, and `observe(request)`, which is
    called once for each request.
    """

    def score(self, request: PlacementRequest, candidate: Candidate, /) -> float:
        """Rates a device for a request. Lower is better."""


Policy: TypeAlias = str | Callable[[PlacementRequest, Candidate], float] | ScoringPolicy
"""A built-in policy's name, a score function, or a ScoringPolicy."""


class Shard(NamedTuple):
    """One rank's part of a tensor-parallel model, for Service.load.

    Attributes:
        axis: Gives the axis along which to slice a tensor, or None for all of it.
    """

    rank: int
    world_size: int
    axis: Callable[[str], int | None]


class AllocateOptions(TypedDict, total=False):
    """The keywords of allocate, and of the requests that are like it."""

    wait: float
    """How long to wait for memory. By default a request fails at once."""
    zeroed: bool
    spillable: bool
    """Short for kind="spillable"."""
    kind: Literal["pooled", "shareable", "dedicated", "spillable"]
    tenant: str
    """Whose quota is charged."""
    label: str
    """The buffer's name in Device.snapshot."""
    priority: int
    """The highest is served first among waiting requests, and is spilled last."""
    devices: int | Device | Iterable[int | Device] | None
    """The devices that may be chosen."""
    near: Buffer | RemoteBuffer | None
    """Prefer this buffer's device, then its peers."""
    affinity_key: int | None
    """The `affinity` policy sends equal keys to one device."""
    min_compute_capability: tuple[int, int]
    min_free_bytes: Size
    """What must still be free on the device afterwards."""
    alignment: Size
    wait_for_room: float
    """How long the call may block if the queue of requests is full."""


class _SharedOptions(TypedDict, total=False):
    policy: Policy
    policy_seed: int
    max_queued_requests: int
    max_waiting_requests: int


class ServiceOptions(_SharedOptions, total=False):
    """The keywords of Service, which mean the same as in the C++ Options."""

    tenant_quotas: Mapping[str, Size]
    on_pressure: Callable[[Pressure], object] | None
    """Called when a request finds no room, so that you can drop cached buffers."""
    headroom_bytes: Size
    max_pinned_bytes: Size
    max_spilled_bytes: Size
    max_queued_bytes: Size
    copy_kernel: bool
    staging_threads: int
    prefill_device_bytes: Size
    prefill_pinned_bytes: Size
    stall_timeout: float


class ClusterOptions(_SharedOptions, total=False):
    """The keywords of Cluster."""

    node_timeout: float
    """A node that sends nothing for this long counts as lost."""
    on_drain: Callable[[DrainNotice], object] | None
    """Called, on a thread of its own, while draining devices hold our buffers."""
