"""Runs placement policies on a trace, with a simulated clock."""

from collections.abc import Sequence
from typing import Any

from berth import _core
from berth.typing import Path, Policy


def _name_of(policy: Policy) -> str:
    if isinstance(policy, str):
        return policy
    return str(getattr(policy, "__name__", type(policy).__name__))


def simulate(
    trace: Path,
    devices: str = "cpu=8x24GiB",
    policy: Policy | Sequence[Policy] = "least-loaded",
    *,
    load_factor: float = 1.0,
    snapshot_delay: float = 0.0,
    wait: float = 0.0,
    seed: int = 1,
) -> list[dict[str, Any]]:
    """Places a trace's requests as a service would, as `berth simulate` does.

    Args:
        trace: A file in any format that the `berth` program reads.
        devices: As for Service. No hardware is opened, so each needs a size.
        policy: One policy, or a list of policies to compare.
        load_factor: Multiplies the trace's arrival rate.
        snapshot_delay: How late the policy sees a change in a device's load.
        wait: How long each request may wait for memory.
        seed: For the built-in policies that draw random numbers.

    Returns:
        A row for each policy, which pandas.DataFrame accepts. Its keys are
        `policy`, `placed`, `rejected`, `left_out`, `first_choice_refused`,
        `median_wait`, `p99_wait`, `utilisation`, `imbalance`, `affinity_repeats`,
        `affinity_hits` and `incomplete`.
    """
    policies: Sequence[Policy] = (
        policy
        if isinstance(policy, Sequence) and not isinstance(policy, str)
        else [policy]
    )
    return [
        {"policy": _name_of(one)}
        | _core.simulate_one(
            trace, one, devices, load_factor, snapshot_delay, wait, seed
        ).to_dict()
        for one in policies
    ]
