"""Global scope through the verbs, on every engine."""

import gc
import logging

import numpy as np
import pyarrow as pa
import pytest

import sparkflow as sf
from sparkflow.commit.scopes.server import driver
from sparkflow.commit.scopes.server.settings import PREFIX
from sparkflow.state.variable.value import VariableValue
from tests.commit.scopes.server.servers import is_listening


def running_server():
    (station,) = driver._servers.values()
    return station.server


@pytest.fixture
def configure(spark):
    """Sets a setting of the next server, for one test."""
    names = set()

    def set_one(name, value):
        names.add(name)
        spark.conf.set(PREFIX + name, value)

    yield set_one
    for name in names:
        spark.conf.unset(PREFIX + name)


@pytest.mark.classic
def test_waiting_pushes_arrive_and_a_trial_pushes_nothing(engine):
    total = sf.Variable(0, scope="global", staleness=100)
    seen = sf.MutableHashTable(str, int, 0, scope="global", staleness=100)

    def add(id):
        total.assign_add(id)
        seen.accumulate([total.device, seen.device], 1)
        return {"y": id}

    mapped = sf.map_rows(add, engine.range(4, 2))
    assert len(engine.rows(mapped)) == 4
    assert (total.value, seen.to_dict(), total.device) == (6, {"server": 8}, "server")
    assert sf.reduce(total, mapped) == 6


@pytest.mark.classic
def test_two_phases_add_five_each_in_any_scope(engine):
    scopes = ("partition", "executor", "global")
    totals = [sf.Variable(10, merge="sum", scope=scope) for scope in scopes]

    def add(id) -> None:
        for total in totals:
            total.assign_add(len(id))

    for _ in range(2):
        sf.reduce(totals, sf.map_blocks(add, engine.range(5, 2)))
    assert [total.value for total in totals] == [20, 20, 20]


def test_in_process_tasks_wait_as_others_do_and_need_no_server():
    total = sf.Variable(0, scope="global", staleness=2)
    home, seen = total._access, []

    def add(x) -> None:
        for _ in range(4):
            total.assign_add(1)
            seen.append(int(home.read(VariableValue.snapshot)))

    sf.map_rows(add, pa.table({"x": [0]}))
    assert (seen, total.value, driver._servers) == ([0, 0, 3, 3], 4, {})


def test_a_failed_last_push_fails_the_map(local):
    total = sf.Variable(100, dtype=np.int8, scope="global", staleness=5)

    def add(id) -> None:
        total.assign_add(100)

    with pytest.raises(OverflowError, match="had waited"):
        sf.map_rows(add, local.range(1))
    assert total.value == 100


def test_the_server_lives_as_long_as_the_sessions_that_use_it(spark, configure, caplog):
    caplog.set_level(logging.DEBUG, "sparkflow")

    def counted(total):
        def add(id) -> None:
            total.assign_add(1)

        return sf.map_rows(add, spark.range(0, 3, 1, 1))

    with sf.Session():
        total = sf.Variable(0, scope="global")
        assert not driver._servers
        mapped = counted(total)
        address = running_server().address
        assert address.host == spark.sparkContext.getConf().get("spark.driver.host")
        with sf.Session():
            derived = counted(sf.Variable(0, scope="global")).filter("id > 0")
            gc.collect()
            assert len(derived.collect()) == 2
        assert sf.reduce(total, mapped) == 3
        plan = mapped._jdf.queryExecution().toString()
    assert not is_listening(address)
    settings = spark.sparkContext.getConf().getAll(), spark.sql("SET").collect()
    secret = address.token.header()[1].split()[1].decode()
    assert secret not in f"{plan} {settings} {caplog.text}"

    configure("port", str(address.port))
    configure("timeout", "300ms")
    total = sf.Variable(0, scope="global")
    mapped = counted(total)
    running_server().stop()
    with pytest.raises(sf.SparkflowError, match=f":{address.port} did not.*{PREFIX}host"):
        sf.reduce(total, mapped)


def test_a_bad_setting_raises_when_the_verb_is_called(spark, configure):
    configure("maxMessageSize", "lots")
    total = sf.Variable(0, scope="global")
    with pytest.raises(ValueError, match=f"{PREFIX}maxMessageSize is 'lots'"):
        sf.map_rows(lambda id: total.assign_add(1), spark.range(1))


def test_more_partitions_than_slots_and_some_empty(own_spark, sparks):
    spark = own_spark("local[1]")
    total = sf.Variable(0, scope="global", staleness=100)

    def add(id) -> None:
        total.assign_add(id)

    assert len(sf.map_rows(add, spark.range(0, 8, 1, 8).filter("id >= 3")).collect()) == 5
    assert total.value == 25
    server = running_server()
    sparks.stop()
    server._keeper.join(30)
    assert not is_listening(server.address)


def test_the_rows_of_a_limit_have_made_their_writes(spark):
    total = sf.Variable(100, dtype=np.int8, scope="global", staleness=10**6)

    def add(id):
        total.assign_add(100)
        return id

    mapped = sf.map_blocks(add, spark.range(0, 10**6, 1, 1), schema="y long")
    with pytest.raises(Exception, match="had waited"):
        mapped.limit(1).collect()
