"""Record the lifetime of every tensor storage in three PyTorch workloads.

The models run on fake tensors, which have shapes but no data, so recording needs
no GPU, no weights and little memory. Each trace is a CSV file with the columns
id, lower, upper and size: `size` bytes are allocated at time `lower` and freed at
time `upper`. The clock advances by one at each allocation and each free.
"""

import argparse
import gc
import itertools
import random
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torchvision
import transformers
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

SEED = 0


@dataclass
class Allocation:
    """One storage. `upper` is None while it is live."""

    size: int
    lower: int
    upper: int | None = None


# The base class is untyped where torch is not installed.
class Recorder(TorchDispatchMode):  # type: ignore[misc, unused-ignore]
    """Notes when an operator first returns a storage, and when that storage dies."""

    def __init__(self) -> None:
        super().__init__()
        self.allocations: list[Allocation] = []
        self.peak_bytes = 0
        self._live_bytes = 0
        self._clock = itertools.count()
        self._live: dict[int, tuple[Allocation, weakref.ref[Any]]] = {}

    def __torch_dispatch__(
        self,
        func: Callable[..., Any],
        types: tuple[type, ...],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        for leaf in tree_leaves(result):
            if isinstance(leaf, torch.Tensor):
                self._observe(leaf.untyped_storage())
        return result

    def finish(self) -> None:
        """Free whatever is still live, all at one last time."""
        end = next(self._clock)
        for allocation, _ in self._live.values():
            allocation.upper = end
        self._live.clear()

    def _observe(self, storage: torch.UntypedStorage) -> None:
        key, size = id(storage), storage.nbytes()
        if key in self._live:  # A view, or the result of an in-place operator.
            if self._live[key][0].size != size:
                raise NotImplementedError("a storage was resized in place")
        elif size > 0:
            allocation = Allocation(size, lower=next(self._clock))
            self.allocations.append(allocation)
            self._live[key] = (
                allocation,
                weakref.ref(storage, lambda _: self._free(key)),
            )
            self._live_bytes += size
            self.peak_bytes = max(self.peak_bytes, self._live_bytes)

    def _free(self, key: int) -> None:
        allocation, _ = self._live.pop(key)
        allocation.upper = next(self._clock)
        self._live_bytes -= allocation.size


def odd_numbers(rng: random.Random, low: int, high: int, count: int) -> list[int]:
    """Return `count` different odd numbers from [low, high)."""
    return rng.sample(range(low | 1, high, 2), count)


def train_gpt2(rng: random.Random) -> None:
    """Train GPT-2 medium, with another sequence length at each step."""
    config = transformers.GPT2Config(
        n_embd=1024, n_layer=24, n_head=16, use_cache=False
    )
    model = transformers.GPT2LMHeadModel(config).train()
    optimizer = torch.optim.Adam(model.parameters(), foreach=True)
    for length in odd_numbers(rng, 256, config.n_positions, count=4):
        tokens = torch.randint(config.vocab_size, (3, length))
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def train_resnet50(rng: random.Random) -> None:
    """Train ResNet-50, with another batch and image size at each step."""
    steps = 12
    model = torchvision.models.resnet50(weights=None).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, foreach=True)
    for batch, height, width in zip(
        odd_numbers(rng, 32, 128, steps),
        odd_numbers(rng, 160, 352, steps),
        odd_numbers(rng, 160, 352, steps),
        strict=True,
    ):
        images = torch.randn(batch, 3, height, width)
        labels = torch.randint(model.fc.out_features, (batch,))
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()


def infer_llama(rng: random.Random) -> None:
    """Decode greedily from batches of prompts, with a KV cache that grows."""
    config = transformers.LlamaConfig(
        vocab_size=32000,
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=22,
        num_attention_heads=32,
        num_key_value_heads=4,
        max_position_embeddings=2048,
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.eval()
    for batch, length in zip(
        odd_numbers(rng, 8, 64, count=3),
        odd_numbers(rng, 256, 2000, count=3),
        strict=True,
    ):
        cache = transformers.DynamicCache(config=config)
        tokens = torch.randint(config.vocab_size, (batch, length))
        # generate() reads token values to decide when to stop; fake tensors have none.
        with torch.no_grad():
            for _ in range(5):
                output = model(tokens, cache=cache, logits_to_keep=1)
                tokens = output.logits.argmax(dim=-1)
                del output


WORKLOADS: dict[str, Callable[[random.Random], None]] = {
    "gpt2-train": train_gpt2,
    "resnet50-train": train_resnet50,
    "llama-infer": infer_llama,
}


def record(workload: Callable[[random.Random], None]) -> Recorder:
    """Run a workload on fake tensors and return what it allocated."""
    recorder = Recorder()
    # The cycle collector would free storages at times that differ between runs.
    gc.disable()
    try:
        with FakeTensorMode(), recorder:
            workload(random.Random(SEED))
        recorder.finish()
    finally:
        gc.enable()
    return recorder


def write_csv(path: Path, allocations: list[Allocation]) -> None:
    """Write one row for each allocation, in the order in which they were made."""
    with path.open("w", encoding="ascii", newline="\n") as file:
        file.write("id,lower,upper,size\n")
        for index, row in enumerate(allocations):
            file.write(f"{index},{row.lower},{row.upper},{row.size}\n")


def main() -> None:
    """Record every workload."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--output",
        type=Path,
        default=Path(__file__).parent,
        help="folder for the CSV files (default: the one that holds this script)",
    )
    folder: Path = parser.parse_args().output
    folder.mkdir(parents=True, exist_ok=True)
    for name, workload in WORKLOADS.items():
        recorder = record(workload)
        write_csv(folder / f"{name}.csv", recorder.allocations)
        print(
            f"{name}.csv: {len(recorder.allocations):,} allocations, "
            f"peak {recorder.peak_bytes:,} bytes"
        )


if __name__ == "__main__":
    main()
