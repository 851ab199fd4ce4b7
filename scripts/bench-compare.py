"""Measures Berth's own costs in this tree and in an earlier revision.

Run it as ./dev bench-compare. It builds this tree's benchmark code against both
libraries with the same settings, runs the two programs in turn for several
rounds, and prints the medians.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path("build/dev")
PROGRAM = "berth_bench_compared"
# The relative targets below are relative to this revision.
BASELINE = "902bced"


@dataclass(frozen=True)
class Target:
    bound: float
    at_least: bool = False
    # Whether it bounds the ratio to the other revision, or the figure itself.
    relative: bool = False


# The rows to print, by the experiment that gives them.
ROWS: dict[str, dict[str, Target | None]] = {
    "callgrind/cpu": {"callgrind/cpu 64 B": Target(0.5, relative=True)},
    "callgrind/host-cost": {"callgrind/host-cost 4 KiB": None},
    "cpu/small-copy": {"cpu/small-copy 64 B": Target(1.3)},
    "host-cost/small-copy": {
        "host-cost/small-copy 4 KiB": Target(1.5),
        "host-cost/small-copy 4 KiB, 8 callers": None,
    },
    "cpu/heap-allocations": {"cpu/heap-allocations 64 B": Target(0.005)},
    "host-cost/heap-allocations": {"host-cost/heap-allocations 4 KiB": Target(0.005)},
    "host-cost/shared-atomic-writes": {"host-cost/shared-atomic-writes": Target(2)},
    "host-cost/copy-many": {
        "host-cost/copy-many AddBlocks, to first driver call": Target(
            0.2, relative=True
        ),
        "host-cost/copy-many AddBlocks, to reply": None,
        "host-cost/copy-many AddBlocks, building the list": None,
        "host-cost/copy-many Add, to first driver call": None,
        "host-cost/copy-many Add, to reply": None,
        "host-cost/copy-many Add, building the list": None,
    },
    "cpu/allocate": {
        "cpu/allocate": Target(2, at_least=True, relative=True),
        "cpu/allocate placed": None,
    },
    "cpu/arena": {
        "cpu/arena 1 thread, 16 live": Target(3, at_least=True, relative=True),
        "cpu/arena 1 thread, 1000 live": None,
    },
}
# These count rather than time, so they vary little. They are also the slowest.
MOST_ROUNDS = {
    "callgrind/cpu": 3,
    "callgrind/host-cost": 3,
    "host-cost/shared-atomic-writes": 1,
}


@dataclass(frozen=True)
class Sample:
    figure: float
    unit: str
    note: str


def run(*command: str | Path, cwd: Path = ROOT) -> str:
    """Returns the command's standard output, or exits with all that it wrote."""
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def compiler_settings() -> list[str]:
    """This tree's settings that bear on speed, as arguments for cmake."""
    cache = (ROOT / BUILD / "CMakeCache.txt").read_text()
    names = [
        "CMAKE_CXX_FLAGS",
        "CMAKE_CXX_FLAGS_RELEASE",
        "CMAKE_INTERPROCEDURAL_OPTIMIZATION",
        "CMAKE_UNITY_BUILD",
        "CMAKE_UNITY_BUILD_BATCH_SIZE",
    ]
    values = dict(re.findall(r"^(\w+):\w+=(.*)$", cache, re.MULTILINE))
    return [f"-D{n}={values[n]}" if n in values else f"-U{n}" for n in names]


def build_revision(revision: str) -> Path:
    """Builds the program against `revision`, and returns that source tree."""
    commit = run("git", "rev-parse", "--verify", "--short", f"{revision}^{{commit}}")
    tree = ROOT / "build/compare" / commit.strip()
    if not (tree / "bench").is_symlink():
        shutil.rmtree(tree, ignore_errors=True)
        tree.mkdir(parents=True)
        archive = tree / "source.tar"
        run("git", "archive", "-o", archive, commit.strip(), "--", ".", ":!bench")
        run("tar", "-xf", archive, cwd=tree)
        (tree / "bench").symlink_to("../../../bench")
    print(f"Building {revision} in {tree.relative_to(ROOT)}", file=sys.stderr)
    settings = ["-DBERTH_BUILD_TESTS=OFF", *compiler_settings()]
    run("cmake", "--preset", "dev", *settings, cwd=tree)
    jobs = run("nproc").strip()
    run("cmake", "--build", "--preset", "dev", "-j", jobs, "-t", PROGRAM, cwd=tree)
    return tree


def measure(tree: Path, experiment: str) -> dict[str, Sample]:
    """One round of one experiment, by row."""
    command: list[str | Path] = [tree / BUILD / "bin" / PROGRAM]
    command += ["--json", "--filter", experiment]
    if experiment.startswith("callgrind/"):
        return count_instructions(command, tree / BUILD / experiment)
    samples = {}
    rows = json.loads(run(*command))["rows"]
    for row in rows:
        if row["berth"] is None:
            print(f"{row['name']}: not measured: {row['note']}", file=sys.stderr)
        elif row["peer"] is None:
            samples[row["name"]] = Sample(row["berth"], row["unit"], row["note"])
        else:
            unit = f"{row['peer_name']}s"
            samples[row["name"]] = Sample(row["ratio"], unit, row["note"])
    # A skipped row has said why. Any other missing row was renamed or lost.
    missing = ROWS[experiment].keys() - samples.keys()
    if missing and all(row["berth"] is not None for row in rows):
        sys.exit(f"{experiment} gave no row named {min(missing)}")
    return samples


def count_instructions(command: list[str | Path], folder: Path) -> dict[str, Sample]:
    """Runs `command` under callgrind, and leaves the profile in `folder`."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    # Valgrind runs one thread at a time. With fair scheduling, a thread that
    # spins gives way at its first yield, so waiting adds little to the count.
    output = run(
        "valgrind",
        "--tool=callgrind",
        "--fair-sched=yes",
        "--dump-before=MarkForCallgrind",
        f"--callgrind-out-file={folder}/callgrind.%p",
        *command,
    )
    (row,) = json.loads(output)["rows"]
    if row["berth"] is None:
        print(f"{row['name']}: not measured: {row['note']}", file=sys.stderr)
        return {}
    # The second dump covers the time between the two marks.
    (dump,) = folder.glob("callgrind.*.2")
    text = dump.read_text()
    (total,) = re.findall(r"^totals: (\d+)", text, re.MULTILINE)
    # Calls that began before the first mark have a count of 0, and
    # callgrind_annotate would take their whole cost for the caller's own.
    profile = folder / "profile"
    profile.write_text(text.replace("\ncalls=0 ", "\ncalls=1 "))
    note = f"the profile is {profile.relative_to(ROOT)}"
    return {row["name"]: Sample(int(total) / row["berth"], "instructions", note)}


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def summarise(samples: list[Sample]) -> tuple[float, str]:
    """The median, and that with the least and the most as text."""
    figures = [sample.figure for sample in samples]
    median = statistics.median(figures)
    least, most = number(min(figures)), number(max(figures))
    return median, number(median) + ("" if least == most else f" ({least} to {most})")


def cells(
    name: str, target: Target | None, old: list[Sample], new: list[Sample]
) -> list[str]:
    if not old or not new:
        return [name, "", "-", "-", "-", "-", "not measured"]
    before, before_text = summarise(old)
    after, after_text = summarise(new)
    ratio = after / before if before else None
    line = [name, new[0].unit, before_text, after_text]
    line.append("-" if ratio is None else number(ratio))
    if target is None:
        return [*line, "-", "no target"]
    bound = f"{'>=' if target.at_least else '<='} {target.bound}"
    line.append(f"ratio {bound}" if target.relative else bound)
    judged = ratio if target.relative else after
    if judged is None:
        return [*line, "no verdict"]
    met = judged >= target.bound if target.at_least else judged <= target.bound
    return [*line, "met" if met else "missed"]


def main() -> None:
    parser = argparse.ArgumentParser("./dev bench-compare", description=__doc__)
    parser.add_argument("revision", nargs="?", default=BASELINE)
    parser.add_argument("--rounds", type=int, default=7, help="default: 7")
    parser.add_argument(
        "--filter", default="", metavar="A,B", help="experiments that contain A or B"
    )
    options = parser.parse_args()
    experiments = [e for e in ROWS if any(w in e for w in options.filter.split(","))]
    if not experiments:
        parser.error(f"--filter matches none of: {', '.join(ROWS)}")
    if options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}, and must be at least 1")

    old_tree = build_revision(options.revision)
    samples: dict[tuple[Path, str], list[Sample]] = defaultdict(list)
    for round_index in range(options.rounds):
        print(f"Round {round_index + 1} of {options.rounds}", file=sys.stderr)
        # Neither side always goes first.
        trees = [old_tree, ROOT] if round_index % 2 == 0 else [ROOT, old_tree]
        for experiment in experiments:
            if round_index >= MOST_ROUNDS.get(experiment, options.rounds):
                continue
            for tree in trees:
                for name, sample in measure(tree, experiment).items():
                    samples[tree, name].append(sample)

    table = [
        ["Row", "Unit", options.revision, "This tree", "Ratio", "Target", "Verdict"]
    ]
    for experiment in experiments:
        for name, target in ROWS[experiment].items():
            new = samples[ROOT, name]
            table.append(cells(name, target, samples[old_tree, name], new))
            if new and new[-1].note:
                print(f"{name}: {new[-1].note}")
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    print()
    for line in table:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
    print("\nHost cost is measured over a driver that does nothing, not on a GPU.")


if __name__ == "__main__":
    main()
