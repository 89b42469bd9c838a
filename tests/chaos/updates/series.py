"""A series of killed jobs. The driver that finishes one goes on to the next, and dies in that."""

import contextlib
import time
import traceback
from collections import Counter

from tests.chaos.updates.jobs import KilledJob
from tests.chaos.updates.script import MOST_UNSAVED
from tests.chaos.updates.victims import Victims
from tests.files.stores import s3


def run(seeds, scratch, *, connect):
    """Print a line for each job, and a summary. Gives the seeds that failed, and the counts."""
    failed, counts, most, started = [], Counter(), 0, time.monotonic()
    with s3.serving() as server, contextlib.ExitStack() as stack:
        bucket, victims = s3.Bucket(server), None
        server.client.create_bucket(Bucket=bucket.name)
        for job in map(KilledJob, seeds):
            if victims is None:  # they inherit the settings of the store
                victims = Victims(scratch / f"drivers-{job.seed}", connect=connect)
                stack.callback(victims.close)
            try:
                job.run(victims, scratch / f"job-{job.seed}", bucket)
            except Exception:
                print(victims.log(), traceback.format_exc(), sep="\n")
                failed.append(job.seed)
                stack.close()
                victims = None
            server.requests.clear()
            counts, most = counts + job.counts, max(most, job.most_unsaved)
            verdict = "FAILED" if job.seed in failed else "exact"
            print(f"{time.monotonic() - started:4.0f} s  {verdict}  {job}", flush=True)
    print(f"\nOn {'Spark Connect' if connect else 'classic Spark'}:")
    for name, count in sorted(counts.items()):
        print(f"{count:7,} {name}")
    print(f"{most:7,} calls were the most that one task lost; an interval allows {MOST_UNSAVED}")
    print(
        f"These seeds failed: {failed}" if failed else "Every job resumed to exact rows and state"
    )
    return failed, counts
