"""Run speed topics: ``python -m benchmarks.speed [topic ...]``. Exits 1 if a target is missed."""

import argparse
import pkgutil
import subprocess
import sys

from benchmarks import speed

_SUPPORT = {"__main__", "harness", "tables"}
# These take many minutes or gigabytes of disk, so they run only when named.
_LONG = {"events_large", "billion"}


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
        # A process each, so that no topic is timed with what another has loaded.
        met &= subprocess.run([sys.executable, "-m", f"{speed.__name__}.{topic}"]).returncode == 0
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
