"""Run every topic, or those named: `python -m benchmarks.calibration [TOPIC ...]`."""

import pkgutil
import runpy
import sys

import benchmarks.calibration
from benchmarks.calibration import harness

modules = pkgutil.iter_modules(benchmarks.calibration.__path__)
topics = sys.argv[1:] or sorted(
    {module.name for module in modules} - {"__main__", "harness", "shapes"}
)
del sys.argv[1:]
for topic in topics:
    runpy.run_module(f"benchmarks.calibration.{topic}", run_name="__main__")
sys.exit(f"\n{len(harness.missed)} limits were missed." if harness.missed else 0)
