"""Time sparkflow beside its peers, and print the ratios."""

from __future__ import annotations

import argparse
import importlib
import os
import pkgutil
import platform
from importlib.metadata import version

import benchmarks
from benchmarks.harness import WORKLOADS


def main() -> None:
    for module in pkgutil.iter_modules(benchmarks.__path__):
        if not module.name.startswith("_"):
            importlib.import_module(f"benchmarks.{module.name}")
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", help="by default, all of them")
    parser.add_argument("--list", action="store_true", help="name the workloads")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no workload is named {sorted(unknown)}; there are {list(WORKLOADS)}")
    python = platform.python_version()
    packages = ", ".join(f"{name} {version(name)}" for name in ("pyspark", "numpy", "pyarrow"))
    print(f"{os.cpu_count()} {platform.machine()} cores, Python {python}, {packages}")
    for name in arguments.workloads or WORKLOADS:
        print(f"\n{name}: {WORKLOADS[name].__doc__}", flush=True)
        if not arguments.list:
            WORKLOADS[name]()


main()
