"""Runs each script in a folder as `__main__`, in a process of its own, and prints its digests.

A script leaves `score` or a list `chain`, and perhaps `state`, and `later` to run after the maps.
A `caller` stands for the code that calls `sf.write`.
"""

import json
import os
import sys
import traceback
import types
from pathlib import Path

import sparkflow as sf
from sparkflow.commit.map_task import MapTask
from sparkflow.engines import ownership
from sparkflow.engines.local.cluster import LocalCluster
from sparkflow.engines.spark.shipper import Inline, SparkShipper
from sparkflow.files.cache import packing
from sparkflow.files.cache.folder import CacheSettings
from sparkflow.resources.handle import driver_copy_of
from sparkflow.verbs.origins import Replay
from sparkflow.verbs.updating.code import code_of
from sparkflow.verbs.visible_writes import may_write


class InlineShipper(SparkShipper):
    def ship(self, data, what=""):
        return Inline(packing.pack(data))


class Cluster(LocalCluster):
    """It pickles as Spark's clusters do."""

    shipper = InlineShipper(CacheSettings())


def replay(cluster, function):
    bound, resources = ownership.bind(cluster, function)
    task = MapTask(bound, None)
    return Replay(None, task, [], [], None, "", "", may_write(function), resources, None, None)


def digests(script):
    os.chdir(script.parent)
    sys.path[:0] = [str(script.parent), str(script.parent / "files.zip")]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    scope, cluster = vars(main), Cluster()
    scope.update(__file__=str(script), sf=sf)
    exec(compile(script.read_text(), str(script), "exec"), scope)
    replays = [replay(cluster, each) for each in scope.get("chain") or [scope["score"]]]
    state = {key: driver_copy_of(each) for key, each in scope.get("state", {}).items()}
    scope.get("later", lambda: None)()
    return scope.get("caller", lambda call, *given: call(*given))(code_of, replays, state)


if __name__ == "__main__":
    import pandas  # noqa: F401  once, for all the scripts

    sf.Variable  # noqa: B018  The first public name that is used imports the others.
    this = sys.modules["__main__"]  # which keeps these globals alive
    for path in sorted(Path(sys.argv[1]).glob("*/job_*.py")):
        if child := os.fork():
            os.waitpid(child, 0)
            continue
        try:
            found = digests(path)
        except Exception:
            found = traceback.format_exc()
        path.with_name("digests.json").write_text(json.dumps(found))
        os._exit(0)
