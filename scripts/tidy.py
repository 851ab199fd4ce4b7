"""Runs clang-tidy on every source of a build, many at a time.

Much of clang-tidy's time goes to parsing the same system headers in each file, so
sources of one target are checked as one translation unit. Any
whose private names collide are checked apart instead.

Usage: tidy.py BUILD_FOLDER [PATH_PREFIX...]
"""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# From version 22 on, checks skip system headers, which is three times as fast.
CLANG_TIDY = "clang-tidy-22"
MOST_SOURCES = 48
NAME_COLLISION = r"\[clang-diagnostic-(error|shadow)"


@dataclass(frozen=True)
class Group:
    flags: tuple[str, ...]
    sources: list[Path]


def sources_in(unit: Path) -> list[Path]:
    """Returns the file itself, or those that CMake joined in it."""
    if unit.parent.name != "Unity":
        return [unit]
    return [Path(name) for name in re.findall('#include "(.*)"', unit.read_text())]


def read_groups(build: Path, prefixes: tuple[str, ...]) -> list[Group]:
    groups: dict[str, Group] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags = tuple(words[1 : words.index("-o")])
        target = words[words.index("-o") + 1].split(".dir/")[0]
        # A few sources have definitions of their own.
        key = " ".join([target, *(flag for flag in flags if flag.startswith("-D"))])
        for source in map(Path.resolve, sources_in(Path(entry["file"]))):
            # The build compiles nanobind's sources, which are not ours to fix.
            if "site-packages" in source.parts:
                continue
            if str(source.relative_to(ROOT)).startswith(prefixes):
                group = groups.setdefault(key, Group(flags, []))
                group.sources.append(source)
    # Large targets are split, so that every core has work until the end.
    parts = [
        Group(group.flags, group.sources[start : start + MOST_SOURCES])
        for group in groups.values()
        for start in range(0, len(group.sources), MOST_SOURCES)
    ]
    return sorted(parts, key=lambda group: -len(group.sources))


def findings(flags: tuple[str, ...], sources: list[Path]) -> str:
    """Returns what clang-tidy objects to, or nothing."""
    command = [CLANG_TIDY, "--quiet", str(sources[-1]), "--", *flags]
    # The flags are g++'s.
    command += ["-Wno-unknown-warning-option", "-Qunused-arguments"]
    # clang reports libstdc++ 12's own use of deprecated functions.
    command += ["-Wno-deprecated-declarations"]
    command += [f"-include{source}" for source in sources[:-1]]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        return ""
    if len(sources) > 1 and re.search(NAME_COLLISION, result.stdout):
        half = len(sources) // 2
        return findings(flags, sources[:half]) + findings(flags, sources[half:])
    return result.stdout + result.stderr


def main() -> int:
    build = Path(sys.argv[1])
    groups = read_groups(build, tuple(sys.argv[2:]) or ("",))
    failed = False
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for report in pool.map(lambda g: findings(g.flags, g.sources), groups):
            print(report, end="", flush=True)
            failed = failed or bool(report)
    print(f"checked {sum(len(group.sources) for group in groups)} sources")
    return 1 if failed or not groups else 0


if __name__ == "__main__":
    sys.exit(main())
