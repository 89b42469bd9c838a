"""What Spark's own event log says has happened to the attempts that called a job's functions."""

import collections
import json

RETRIES, SPECULATIVE, LOST = "retried attempts", "speculative attempts", "executors lost in a call"


def settings(folder):
    """Have Spark keep a plain log in a folder."""
    return {
        "spark.eventLog.enabled": "true",
        "spark.eventLog.dir": folder.as_uri(),
        "spark.eventLog.compress": "false",
        "spark.eventLog.rolling.enabled": "false",
    }


def count(folder, tasks):
    """The faults among the task attempts with some ids."""
    counts, lost, again = collections.Counter(), set(), set()
    (log,) = folder.glob("[!.]*")
    with log.open() as lines:  # a server that was killed may have left half a line
        events = [json.loads(x) for x in lines if "SparkListenerTask" in x[:40] and x[-1] == "\n"]
    for event in events:
        if (task := event.get("Task Info", {})).get("Task ID") not in tasks:
            continue
        if event["Event"] == "SparkListenerTaskStart":
            repeats = task["Attempt"] or event["Stage Attempt ID"]
            counts[SPECULATIVE if task["Speculative"] else RETRIES] += bool(repeats)
            again |= {event["Stage ID"]} if event["Stage Attempt ID"] else set()
        elif event["Event"] == "SparkListenerTaskEnd":
            reason = event["Task End Reason"]["Reason"]
            counts["speculative attempts that finished"] += (
                task["Speculative"] and reason == "Success"
            )
            lost |= {task["Executor ID"]} if reason == "ExecutorLostFailure" else set()
    counts.update({LOST: len(lost), "stages started again": len(again)})
    return counts


def lacking(counts, profile):
    """The faults without which a profile's jobs would prove too little."""
    needed = [RETRIES, LOST, *[SPECULATIVE] * (profile == "speculation")]
    return [fault for fault in needed if not counts[fault]]
