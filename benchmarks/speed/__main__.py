"""Run speed topics: ``python -m benchmarks.speed [topic ...]``. Exits 1 if a target is missed."""

import argparse
import importlib
import pkgutil
import sys

from benchmarks import speed
from benchmarks.speed.harness import run

_SUPPORT = {"__main__", "harness", "tables"}
# These take many minutes or gigabytes of disk, so they run only when named.
_LONG = {"billion"}


def main() -> int:
    """Print a table for each topic."""
    topics = sorted({module.name for module in pkgutil.iter_modules(speed.__path__)} - _SUPPORT)
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="topic", help=", ".join(topics))
    named = parser.parse_args().topics
    if unknown := sorted(set(named) - set(topics)):
        parser.error(f"no topic {unknown[0]!r}; choose from {', '.join(topics)}")
    met = True
    for topic in named or [topic for topic in topics if topic not in _LONG]:
        print(f"\n## {topic}\n", flush=True)
        met &= run(importlib.import_module(f"{speed.__name__}.{topic}").cases())
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
