"""Real Spark for the tests: one at a time, on loopback."""

import contextlib
import os
import socket
import subprocess
import sys
import time
import zlib
from pathlib import Path

import psutil
import pyspark
from pyspark.sql import SparkSession

ROOT = Path(__file__).parents[2]
CLUSTER = "local-cluster[2,1,1024]"
# These JVMs live for seconds and share two cores, so starting fast matters more than peak speed.
# With one compiler, Java has room for 48 MB of compiled code, and Spark nears that in minutes.
QUICK_JVM = (
    "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m -XX:+UseSerialGC"
    " -XX:MetaspaceSize=512m -XX:-UsePerfData -Xlog:disable"
)
# See class_archive.py. A JVM ignores an archive that is not for its own version and jars.
JARS = Path(pyspark.__path__[0], "jars")
ARCHIVE = Path.home() / f".cache/sparkflow-tests/{zlib.crc32(bytes(JARS)):08x}.jsa"
if ARCHIVE.exists():
    QUICK_JVM += f' "-XX:SharedArchiveFile={ARCHIVE}"'
SETTINGS = {
    "spark.driver.extraJavaOptions": QUICK_JVM,
    "spark.executor.extraJavaOptions": QUICK_JVM,
    "spark.deploy.maxExecutorRetries": "-1",
    "spark.python.daemon.module": "tests.support.warm_daemon",
    "spark.log.level": "OFF",
    "spark.scheduler.minRegisteredResourcesRatio": "1",
    "spark.shuffle.io.maxRetries": "0",
    "spark.sql.shuffle.partitions": "4",
    "spark.sql.session.timeZone": "UTC",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


def prepare_environment():
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    paths = [str(ROOT), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(paths))


class Sparks:
    """Starts a Spark, and keeps it until one with other settings is asked for."""

    def __init__(self, scratch):
        self.scratch, self._key, self._spark = scratch, None, None

    def get(self, master=CLUSTER, settings=None):
        settings = settings or {}
        if self._key != (master, settings):
            self.stop()
            prepare_environment()
            builder = SparkSession.builder.master(master).appName("tests")
            warehouse = {"spark.sql.warehouse.dir": str(self.scratch / "warehouse")}
            self._spark = builder.config(map=SETTINGS | warehouse | settings).getOrCreate()
            self._key = master, settings
        return self._spark

    def connect(self, master=CLUSTER, settings=None):
        """A client of a real Spark Connect server, which has two executors. It is started once."""
        if self._key != "connect":
            self.stop()
            self._server, self._key = ConnectServer(self.scratch, master, settings), "connect"
            self._server.wait()
            self._spark = SparkSession.builder.remote(self._server.url).getOrCreate()
        return self._spark

    def stop(self):
        if self._key == "connect":
            try:
                self._spark and self._spark.stop()
            finally:
                kill_family(self._server.process)
        elif self._spark is not None:
            jvm = self._spark.sparkContext._jvm
            self._spark.stop()
            # The first Spark's settings are system properties of the JVM, and would linger.
            for name in self._key[1]:
                jvm.System.clearProperty(name)
        self._key = self._spark = None


class ConnectServer:
    """A real Spark Connect server. End it with `kill_family(server.process)`."""

    def __init__(self, scratch, master, settings=None):
        prepare_environment()
        port = free_port()
        own = {
            "spark.driver.extraJavaOptions": f'{QUICK_JVM} "-Djava.io.tmpdir={scratch}"',
            "spark.connect.grpc.binding.address": "127.0.0.1",
            "spark.connect.grpc.binding.port": str(port),
            "spark.sql.warehouse.dir": str(scratch / "warehouse"),
        }
        settings = SETTINGS | own | (settings or {})
        command = [Path(pyspark.__path__[0], "bin/spark-submit"), "--master", master]
        command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
        command += [word for pair in settings.items() for word in ("--conf", "=".join(pair))]
        with (scratch / "connect.log").open("w") as log:
            environment = os.environ | {"SPARK_HOME": pyspark.__path__[0]}
            # Spark 4.0 keeps a session's artifacts in its working folder.
            self.process = subprocess.Popen(
                command, cwd=scratch, env=environment, stdout=log, stderr=log
            )
        self._port, self.url = port, f"sc://127.0.0.1:{port}"

    def wait(self):
        wait_until(lambda: is_listening(self._port), "the Connect server")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def kill_family(started):
    """End a process that we started, and those that it did."""
    with contextlib.suppress(psutil.NoSuchProcess):
        family = psutil.Process(started.pid).children(recursive=True)
        started.kill()
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    started.wait()


def wait_until(condition, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return result


def _is_executor(process):
    with contextlib.suppress(psutil.Error):
        return any("CoarseGrainedExecutorBackend" in word for word in process.cmdline())
    return False


def executor_processes():
    """The executor JVMs that this process started."""
    return [child for child in psutil.Process().children(recursive=True) if _is_executor(child)]


def own_executor():
    """In a task: the JVM of its executor."""
    return next(filter(_is_executor, psutil.Process().parents()))


def executor_ids(spark):
    listed = spark.sparkContext._jsc.sc().getExecutorIds().mkString(",")
    return set(filter(None, listed.split(",")))


def wait_for_executors(spark, count=2):
    wait_until(lambda: len(executor_ids(spark)) == count, f"{count} executors")


def kill_executor(spark, pid=None):
    """SIGKILL one of our executors, and wait until the driver knows."""
    before = executor_ids(spark)
    next(process for process in executor_processes() if pid in (None, process.pid)).kill()
    wait_until(lambda: before - executor_ids(spark), "the driver to notice")


class Trace:
    """Lines that any process appends to a file: what tasks did, seen without Spark's help."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()

    def add(self, *words):
        with self.path.open("a") as file:
            file.write(" ".join(map(str, words)) + "\n")

    def lines(self):
        return [line.split() for line in self.path.read_text().splitlines()]

    def numbers(self):
        return sorted(int(line[0]) for line in self.lines())

    def clear(self):
        self.path.write_text("")

    def first(self, name="once"):
        """True for exactly one caller, in whatever process."""
        try:
            self.path.with_suffix(f".{name}").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def meet(self, count=2, name="meeting"):
        """In a task: wait until tasks in this many processes are here at once."""
        folder = self.path.with_suffix(f".{name}")
        folder.mkdir(exist_ok=True)
        (folder / str(os.getpid())).touch()
        wait_until(lambda: len(list(folder.iterdir())) >= count, "the other tasks")


def local_dir():
    """In a task: its executor's first local folder."""
    return os.environ["SPARK_LOCAL_DIRS"].split(",")[0]


class Standalone:
    """A real master and two workers, each with one core and two local folders.

    Their host names differ, which speculation needs.
    """

    HOSTS = ("127.0.0.1", "localhost")

    def __init__(self, folder, environment=None):
        self._folder, self._processes = Path(folder), []
        prepare_environment()
        options = (
            f"{QUICK_JVM} -Dspark.master.rest.enabled=false -Dspark.deploy.maxExecutorRetries=-1"
        )
        own = {"SPARK_DAEMON_JAVA_OPTS": options, "SPARK_LOCAL_DIRS": f"{folder}/one,{folder}/two"}
        self._environment = (environment or os.environ) | own | {"SPARK_HOME": pyspark.__path__[0]}
        self._port = free_port()
        self.url = f"spark://127.0.0.1:{self._port}"

    def _start(self, name, role, *arguments):
        command = [Path(pyspark.__path__[0], "bin/spark-class"), f"org.apache.spark.deploy.{role}"]
        log = self._folder / f"{name}.log"
        with log.open("w") as output:
            self._processes.append(
                subprocess.Popen(
                    [*command, "--webui-port", "0", *arguments],
                    env=self._environment,
                    stdout=output,
                    stderr=output,
                )
            )
        return log

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.callback(self.__exit__)
            log = self._start("master", "master.Master", "-h", "127.0.0.1", "-p", str(self._port))
            # Its port opens sooner, and an application that comes too early retries after 20 s.
            wait_until(lambda: "New state: ALIVE" in log.read_text(), "the master")
            for host in self.HOSTS:
                work = str(self._folder / host)
                self._start(
                    host, "worker.Worker", "-h", host, "-c", "1", "-m", "1g", "-d", work, self.url
                )
            stack.pop_all()
        return self

    def __exit__(self, *error):
        for started in self._processes:
            kill_family(started)
