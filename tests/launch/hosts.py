"""A standalone cluster whose driver and two workers each have a network address and a disk.

`python -m tests.launch.hosts FOLDER JOB` runs a job on it, and has to be started by `ISOLATED`.
The bridge between the hosts then lies in a new network namespace, which has no way in or out.
Every process ends with this one, because it is the first of its process namespace.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pyspark

from tests.support.clusters import QUICK_JVM, ROOT, wait_until

_OWN_PROCESSES = ["--pid", "--fork", "--kill-child", "--mount-proc"]
ISOLATED = ["unshare", "--user", "--map-root-user", "--net", "--mount", *_OWN_PROCESSES]
MASTER, DRIVER, WORKERS = "192.0.2.1", "192.0.2.2", ("192.0.2.3", "192.0.2.4")
SPARK_HOME, TMP = Path(pyspark.__path__[0]), Path("/tmp")
ENVIRONMENT = {
    "JAVA_TOOL_OPTIONS": QUICK_JVM,
    "PYSPARK_PYTHON": sys.executable,
    "SPARK_HOME": str(SPARK_HOME),
    "SPARK_LOCAL_DIRS": "/tmp/local",
    "TMPDIR": "/tmp",
}


def network():
    """The commands that make the bridge, and a network namespace for each host on it."""
    commands = [
        "mount -t tmpfs run /run",  # where `ip` keeps the namespaces' names
        "ip link set dev lo up",
        "ip link add name hub up type bridge",
        f"ip address add {MASTER}/24 dev hub",
    ]
    for number, host in enumerate((DRIVER, *WORKERS)):
        inside = f"nsenter --net=/run/netns/{host}"
        commands += [
            f"ip netns add {host}",
            f"ip link add name port{number} type veth peer name eth0 netns {host}",
            f"ip link set dev port{number} master hub up",
            f"{inside} ip address add {host}/24 dev eth0",
            f"{inside} ip link set dev eth0 up",
            f"{inside} ip link set dev lo up",
        ]
    return " && ".join(commands)


def on_host(host, folder, command):
    """The same command on a host, with an empty /tmp but for the programs that lie in ours."""
    (disk := folder / host).mkdir()
    steps = [["mount", "-t", "tmpfs", "disk", disk]]
    for kept in (ROOT, Path(sys.prefix), Path(sys.base_prefix)):
        if kept.is_relative_to(TMP):
            place = disk / kept.relative_to(TMP)
            steps += [["mkdir", "-p", place], ["mount", "--rbind", kept, place]]
    steps += [["mount", "--rbind", disk, TMP], ["cd", TMP], command]
    script = " && ".join(shlex.join(map(str, step)) for step in steps)
    own = ["unshare", "--mount", *_OWN_PROCESSES]
    return ["nsenter", f"--net=/run/netns/{host}", *own, "sh", "-c", script]


def environment(host):
    return os.environ | ENVIRONMENT | {"SPARK_LOCAL_IP": host, "SPARK_LOCAL_HOSTNAME": host}


def daemon(role, *arguments):
    return [SPARK_HOME / "bin/spark-class", f"org.apache.spark.deploy.{role}", *arguments]


def start(host, folder, command, ready):
    log = folder / f"{host}.log"
    with log.open("w") as output:
        started = subprocess.Popen(command, env=environment(host), stdout=output, stderr=output)
    wait_until(lambda: ready in log.read_text() or started.poll() is not None, log.name)
    assert started.poll() is None, log.read_text()


def main(folder, job):
    assert os.getpid() == 1, "this changes the network and the mounts, so start it by ISOLATED"
    subprocess.run(["sh", "-c", network()], check=True)
    url = f"spark://{MASTER}:7077"
    start(MASTER, folder, daemon("master.Master", "-p", "7077"), "New state: ALIVE")
    for host in WORKERS:
        worker = daemon("worker.Worker", "-c", "1", "-m", "1g", "-d", "/tmp/work", url)
        start(host, folder, on_host(host, folder, worker), "Successfully registered")
    submit = [SPARK_HOME / "bin/spark-submit", "--master", url, "-c", "spark.ui.enabled=false", job]
    return subprocess.call(on_host(DRIVER, folder, submit), env=environment(DRIVER))


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
