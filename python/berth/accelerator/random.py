"""Seeds and states of each device's berth.Generator.

These are the generators of berth.accelerator.service(), and not PyTorch's.
"""

import operator
import os
from collections.abc import Iterable
from typing import Any

from berth._core import Generator
from berth._errors import InvalidArgumentError
from berth.accelerator import _devices
from berth.accelerator._devices import DeviceLike, get_device

__all__ = [
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]


def _all_indices() -> range:
    return range(_devices.backend().device_count())


def _seed(indices: Iterable[int], seed: int) -> None:
    number = operator.index(seed)
    # PyTorch's range, in which a negative seed stands for its two's complement.
    if not -(2**63) <= number < 2**64:
        raise InvalidArgumentError(f"the seed {number} does not fit in 64 bits")
    for index in indices:
        # Seeding every GPU must not create a context on each.
        _devices.when_started(
            index, lambda device: Generator(device).seed(number % 2**64)
        )


def get_rng_state(device: DeviceLike = None) -> bytes:
    """The state of a device's generator, which later releases can load."""
    return Generator(get_device(device)).get_state().encode()


def get_rng_state_all() -> list[bytes]:
    """The state of every device's generator."""
    return [get_rng_state(index) for index in _all_indices()]


def set_rng_state(new_state: Any, device: DeviceLike = None) -> None:
    """Restores a state from get_rng_state, as bytes or a tensor of them."""
    state = bytes(new_state.tolist() if hasattr(new_state, "tolist") else new_state)
    Generator(get_device(device)).set_state(state.decode(errors="replace"))


def set_rng_state_all(new_states: Iterable[Any]) -> None:
    """Restores the states from get_rng_state_all."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def manual_seed(seed: int) -> None:
    """Seeds the current device's generator."""
    _seed([_devices.backend().current_device()], seed)


def manual_seed_all(seed: int) -> None:
    """Seeds every device's generator."""
    _seed(_all_indices(), seed)


def seed() -> None:
    """Gives the current device's generator a random seed."""
    manual_seed(int.from_bytes(os.urandom(8)))


def seed_all() -> None:
    """Gives every device's generator the same random seed."""
    manual_seed_all(int.from_bytes(os.urandom(8)))


def initial_seed(device: DeviceLike = None) -> int:
    """The seed of a device's generator."""
    return Generator(get_device(device)).initial_seed()
