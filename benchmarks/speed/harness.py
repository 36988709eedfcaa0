"""Times finetti beside a peer or a baseline, in the same run, and prints a Markdown table.

A topic is a module whose ``cases()`` yields ``Case`` objects, and which ends with::

    if __name__ == "__main__":
        run(cases())

Yield each case as its data are made, so that only one large table is in memory at a time.
"""

from __future__ import annotations

import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

# A function to call in this warm process, or the arguments of a whole process.
Job = Callable[[], object] | Sequence[str | Path]

_LONG_SECONDS, _VERY_LONG_SECONDS = 5.0, 20.0
_MIB = 1024

# A process that reports its own child, whose peak would otherwise start from this one's size.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Case:
    """One row of the table.

    Attributes
    ----------
    target
        The least ratio of the peer's time to ours that will do.
    most_seconds, most_mib
        Targets for our own time and peak memory.
    peer_scale
        Multiplies the peer's time, where it is given only part of the work.
    repeats
        The best of this many runs counts. Two will do past 5 seconds, since the first may compile,
        and one past 20.
    """

    name: str
    ours: Job
    peer: Job | None = None
    peer_name: str = ""
    target: float | None = None
    most_seconds: float | None = None
    most_mib: float | None = None
    peer_scale: float = 1.0
    repeats: int = 5


@dataclass(frozen=True)
class Timing:
    """Peak memory is a whole process's, or what a call added to this one. It is read on Linux."""

    seconds: float
    mib: float


def python(code: str) -> list[str]:
    """The job of running ``code`` as a whole process."""
    return [sys.executable, "-c", code]


def measure(jobs: Sequence[Job], repeats: int) -> list[Timing]:
    """Each job's best time, and the highest peak of its memory.

    The jobs take turns, twice each, so that a machine whose speed drifts favours neither.
    """
    timings: list[list[Timing]] = [[] for _ in jobs]
    for runs in (repeats // 2, repeats):
        for job, own in zip(jobs, timings, strict=True):
            while len(own) < runs and not _are_enough(own):
                own.append(_call(job) if callable(job) else _launch(job))
    return [Timing(min(t.seconds for t in own), max(t.mib for t in own)) for own in timings]


def _are_enough(timings: Sequence[Timing]) -> bool:
    long = _LONG_SECONDS if len(timings) > 1 else _VERY_LONG_SECONDS
    return bool(timings) and timings[-1].seconds > long


def run(cases: Iterable[Case]) -> None:
    """Print the table, a row at a time, and exit: with status 1 if a target was missed."""
    # A process then has finetti's bytecode after its first run, as it has its peer's from pip.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print(f"{_processor()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print("| Case | finetti | Peak MiB | Beside | Its time | Its MiB | Ratio | Target | Met |")
    print("|---|--:|--:|---|--:|--:|--:|---|---|")
    met = [_run_case(case) for case in cases]
    sys.exit(0 if all(met) else 1)


def _run_case(case: Case) -> bool:
    ours, *peers = measure([job for job in (case.ours, case.peer) if job], case.repeats)
    beside, targets = ["", "", ""], {}
    for peer in peers:
        seconds = peer.seconds * case.peer_scale
        ratio = seconds / ours.seconds
        beside = [_duration(seconds), f"{peer.mib:,.0f}", f"{ratio:,.{1 if ratio >= 1 else 2}f}x"]
        if case.target is not None:
            targets[f"{case.target:.3g}x"] = ratio >= case.target
    if case.most_seconds is not None:
        targets[_duration(case.most_seconds)] = ours.seconds <= case.most_seconds
    if case.most_mib is not None:
        targets[f"{case.most_mib:,.0f} MiB"] = ours.mib <= case.most_mib
    met = all(targets.values())
    row = [case.name, _duration(ours.seconds), f"{ours.mib:,.0f}", case.peer_name, *beside]
    row += [", ".join(targets), ("yes" if met else "NO") if targets else ""]
    print(f"| {' | '.join(row)} |", flush=True)
    return met


def _call(job: Callable[[], object]) -> Timing:
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to the present size.
    before = _peak_mib()
    start = time.perf_counter()
    job()
    return Timing(time.perf_counter() - start, max(_peak_mib() - before, 0.0))


def _launch(arguments: Sequence[str | Path]) -> Timing:
    command = [*python(_LAUNCHER), *map(str, arguments)]
    seconds, kib = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()
    return Timing(float(seconds), int(kib) / _MIB)


def _peak_mib() -> float:
    return int(_field("/proc/self/status", "VmHWM").split()[0]) / _MIB


def _processor() -> str:
    return _field("/proc/cpuinfo", "model name") or platform.machine()


def _field(path: str, name: str) -> str:
    found = re.search(rf"^{name}\s*:\s*(.*)", Path(path).read_text(), re.MULTILINE)
    return found[1] if found else ""


def _duration(seconds: float) -> str:
    return f"{seconds:,.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"
