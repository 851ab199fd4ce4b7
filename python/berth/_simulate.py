"""Runs placement policies on a trace, with a simulated clock."""

import copy
import functools
import os
import tempfile
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from berth import _core
from berth._errors import InvalidArgumentError
from berth._snapshot import convert_snapshot
from berth.typing import Path, Policy

T = TypeVar("T")


def _as_list(values: T | Iterable[T]) -> list[T]:
    if isinstance(values, Iterable) and not isinstance(values, str):
        return list(values)
    return [values]


def _prepare(policy: Policy, reuse: bool, seed: int) -> object:
    # What one run has learnt must not reach the next.
    prepared = policy if reuse else copy.deepcopy(policy)
    if callable(set_seed := getattr(prepared, "seed", None)):
        set_seed(seed)
    return prepared


def _makers(
    policies: list[Policy], *, reuse: bool
) -> dict[str, Callable[[int], object] | None]:
    """Gives each policy a name of its own. A built-in one has no maker."""
    makers: dict[str, Callable[[int], object] | None] = {}
    for policy in policies:
        if isinstance(policy, str):
            makers[policy] = None
            continue
        name = base = str(getattr(policy, "__name__", type(policy).__name__))
        number = 1
        while name in makers or name in policies:
            number += 1
            name = f"{base} {number}"
        makers[name] = functools.partial(_prepare, policy, reuse)
    return makers


def simulate(
    trace: Path,
    devices: str = "cpu=8x24GiB",
    policy: Policy | Iterable[Policy] = "balanced",
    *,
    load_factor: float | Iterable[float] = 1.0,
    snapshot_delay: float | Iterable[float] = 0.0,
    wait: float | Iterable[float] = 0.0,
    seed: int | Iterable[int] = 1,
    columns: str = "",
    report: Path | None = None,
    timeline: Path | None = None,
    decisions: Path | None = None,
) -> list[dict[str, Any]]:
    """Places a trace's requests as a service would, as `berth simulate` does.

    Each policy runs with each combination of the settings that are lists. If there
    are several, each run gets a deep copy of a policy that is an object, so keep
    any state in one and not in a closure.

    Args:
        trace: A file in any format that the `berth` program reads, or a PyTorch
            memory snapshot whose name ends in .pickle or .pkl.
        devices: As for Service. No hardware is opened, so each needs a size.
        policy: One policy, or a list to compare. "polling" is the baseline.
        load_factor: Multiplies the trace's arrival rate.
        snapshot_delay: How late the policy sees a change in a device's load.
        wait: How long each request may wait for memory.
        seed: For policies that draw random numbers. Yours gets it through its
            method `seed`, if it has one, before each run.
        columns: Describes a table in no known format, as `--columns` does.
        report: Where to write an HTML page with charts.
        timeline: Where to write a CSV file of each device's load over time.
        decisions: Where to write a CSV file of each request's device and wait.

    Returns:
        A row for each run, which pandas.DataFrame accepts. Its keys are `policy`, the
        four settings, `placed`, `rejected`, `left_out`, `first_choice_refused`,
        `median_wait`, `p99_wait`, `utilisation`, `imbalance`, `affinity_repeats`,
        `affinity_hits`, `incomplete`, `format`, `time_unit` and `trace_span`.
    """
    factors, delays = _as_list(load_factor), _as_list(snapshot_delay)
    waits, seeds = _as_list(wait), _as_list(seed)
    once = len(factors) * len(delays) * len(waits) * len(seeds) == 1
    makers = _makers(_as_list(policy), reuse=once)
    outputs = report, timeline, decisions

    def run(path: Path) -> list[dict[str, Any]]:
        return _core.sweep(
            path, makers, devices, factors, delays, waits, seeds, columns, *outputs
        )

    if not os.fspath(trace).endswith((".pickle", ".pkl")):
        return run(trace)
    if os.path.realpath(trace) in map(os.path.realpath, filter(None, outputs)):
        raise InvalidArgumentError(f"the output would overwrite {trace}")
    with tempfile.TemporaryDirectory() as folder:
        converted = os.path.join(folder, os.path.basename(trace))
        convert_snapshot(trace, converted)
        return [row | {"format": "pytorch"} for row in run(converted)]
