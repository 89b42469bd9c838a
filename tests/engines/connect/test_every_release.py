"""The guarantee as it holds on every release of Spark Connect. CI runs this on 4.0 too.

Before 4.3 a server waits only 100 ms for an action's receipts, and sends none for some plans.
`reduce` then runs the map again, so these tests allow that, and still expect exact totals.
"""

import pytest

import sparkflow as sf
from tests.commit.test_counted_once import (
    Summing,
    fault_after_ten_rows,
    kill_own_executor,
    kill_worker,
)
from tests.engines.connect.test_one_pass import IDS, LARGE, write
from tests.support.engines import CONNECT

pytestmark = CONNECT


def through_a_view(mapped):
    mapped.createOrReplaceTempView("mapped")
    assert mapped.sparkSession.sql("select sum(twice) from mapped").first()[0] == 9900
    mapped.sparkSession.catalog.dropTempView("mapped")


ACTIONS = {
    "none": lambda m: None,
    "limit": lambda m: m.limit(30).collect(),
    "sort": lambda m: write(m.orderBy("twice")),
    "self-union": lambda m: m.union(m).collect(),
    "self-join": lambda m: m.join(m, "id").collect(),
    "view": through_a_view,
    "cache": lambda m: (write(m.cache()), m.collect(), m.unpersist()),
}


@pytest.mark.parametrize("action", ACTIONS)
def test_chained_maps_count_each_row_once(connect, action):
    small, large = sf.Variable(0, merge="sum"), Summing(LARGE)
    first = sf.map_rows(lambda id: small.assign_add(id), connect.range(0, 100, 1, 2), schema="")
    mapped = large.map(first)
    ACTIONS[action](mapped)
    assert large.reduce(mapped) == sf.reduce(small, mapped) == 4950


@pytest.mark.parametrize(("size", "action"), [(1, lambda m: m.collect()), (LARGE, write)])
def test_receipts_spare_a_second_pass_unless_the_server_is_busy(connect, trace, size, action):
    for _ in range(5):
        trace.clear()
        summing = Summing(size)
        mapped = summing.map(connect.range(0, 100, 1, 2), trace.add)
        action(mapped)
        assert summing.reduce(mapped) == 4950
        if trace.numbers() == IDS:
            break
    assert trace.numbers() == IDS


@pytest.mark.parametrize("fault", [kill_worker, kill_own_executor])
def test_a_task_is_killed_after_ten_rows(connect, trace, fault):
    summing = Summing(LARGE)
    mapped = summing.map(connect.range(0, 100, 1, 4), fault_after_ten_rows(trace, fault))
    assert mapped.count() == 100 and not trace.first()
    assert summing.reduce(mapped) == 4950
