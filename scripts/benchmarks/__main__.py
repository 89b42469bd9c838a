"""Time sparkflow beside its peers, and print the ratios."""

from __future__ import annotations

import argparse
import importlib
import os
import pkgutil
import platform
import subprocess
import sys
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
    names = arguments.workloads or list(WORKLOADS)
    if arguments.list:
        print(*(f"{name}: {WORKLOADS[name].__doc__}" for name in names), sep="\n")
    elif len(names) > 1:
        for name in names:  # a JVM each, since what one has compiled for a workload slows the next
            subprocess.run([sys.executable, "-m", "benchmarks", name], check=True)
    else:
        (name,) = names
        python = platform.python_version()
        packages = ", ".join(f"{each} {version(each)}" for each in ("pyspark", "numpy", "pyarrow"))
        print(f"\n{name}: {WORKLOADS[name].__doc__}")
        print(f"  {os.cpu_count()} {platform.machine()} cores, Python {python}, {packages}")
        WORKLOADS[name]()


main()
