#!/usr/bin/env python3
"""Plants bugs in a copy of the tree, and checks that the simulation finds each.

With --dry-run, only checks that each bug can still be planted.
"""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
TREE = ROOT / "build" / "planted"
SIMULATION = TREE / "build/dev/tests/simulation/berth_simulation"
SEEDS = range(1, 1001)


class Fault(NamedTuple):
    name: str
    path: str
    right: str
    wrong: str


FAULTS = [
    Fault(
        "early unmap: a move does not wait for copies",
        "src/memory/spill/spill_table.cc",
        "return state.copies != 0;",
        "return state.copies > 1000;",
    ),
    Fault(
        "early unmap: RecordUse does not prolong a residency",
        "src/actors/device_actor.cc",
        "  const Fence::Position position = message.use->fence->position();",
        "  message.use->hold = nullptr;\n"
        "  const Fence::Position position = message.use->fence->position();",
    ),
    Fault(
        "lost write-back: a kernel's write leaves its pages clean",
        "src/actors/spill/page_hold.cc",
        "if (written) written_.push_back({&buffer, pages});",
        "(void)written;",
    ),
    Fault(
        "lost write-back: a copy's write leaves its pages clean",
        "src/actors/spill/spillable_copy.cc",
        "if (changes_state) lock.table.MarkWritten(buffer, pages);",
        "",
    ),
    Fault(
        "early reuse: RecordUse does not keep a buffer",
        "src/actors/device_handle.cc",
        "{buffers.begin(), buffers.end()}",
        "{}",
    ),
    Fault(
        "early reuse: a cancelled launch gives up its buffers under its kernels",
        "src/service/submit.cc",
        "if (fence == nullptr) return Finish();",
        "if (fence == nullptr || cancelled()) return Finish();",
    ),
]


def planted(fault):
    text = (ROOT / fault.path).read_text()
    if text.count(fault.right) != 1:
        sys.exit(f"{fault.path} must have this once: {fault.right}")
    return text.replace(fault.right, fault.wrong)


def copy_tree():
    """Copies the files that differ, so that a second run builds little."""
    command = ["git", "ls-files", "-z", "-co", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    for name in filter(lambda name: (ROOT / name).is_file(), names):
        data, copy = (ROOT / name).read_bytes(), TREE / name
        if not copy.exists() or copy.read_bytes() != data:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(data)
            copy.chmod((ROOT / name).stat().st_mode)


def fails(seed):
    command = [SIMULATION, "--first", str(seed), "--seeds", "1"]
    return subprocess.run(command, capture_output=True, check=False).returncode != 0


def build_and_find_failing_seeds():
    command = ["cmake", "--build", "--preset", "dev", "--target", SIMULATION.name]
    subprocess.run(command, cwd=TREE, stdout=sys.stderr, check=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return [s for s, failed in zip(SEEDS, pool.map(fails, SEEDS)) if failed]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dry-run", action="store_true")
    texts = [planted(fault) for fault in FAULTS]
    if parser.parse_args().dry_run:
        return
    copy_tree()
    subprocess.run(
        ["cmake", "--preset", "dev"], cwd=TREE, stdout=sys.stderr, check=True
    )
    if seeds := build_and_find_failing_seeds():
        sys.exit(f"seed {seeds[0]} fails with no fault planted")
    missed = 0
    for fault, text in zip(FAULTS, texts):
        (TREE / fault.path).write_text(text)
        seeds = build_and_find_failing_seeds()
        copy_tree()
        first = f", first by seed {seeds[0]}" if seeds else ""
        print(f"{fault.name}: found by {len(seeds)} of {len(SEEDS)} seeds{first}")
        missed += not seeds
    if missed:
        sys.exit(f"{missed} of {len(FAULTS)} faults were not found")


if __name__ == "__main__":
    main()
