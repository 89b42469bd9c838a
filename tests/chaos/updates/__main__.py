"""Kill the drivers of updates at random, and see that each job resumes to exact rows and state."""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.chaos.updates import series

if __name__ == "__main__":
    parser = argparse.ArgumentParser("scripts/kills", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="that of the first job")
    parser.add_argument("--jobs", type=int, default=50)
    parser.add_argument("--connect", action="store_true", help="run on Spark Connect")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        seeds = range(given.seed, given.seed + given.jobs)
        failed, _ = series.run(seeds, Path(scratch), connect=given.connect)
    sys.exit(bool(failed))
