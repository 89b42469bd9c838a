"""The resources of an update hold the state of all its rows, whatever they held of it before."""

import pytest

import sparkflow as sf
from tests.verbs.update.jobs import Nightly, saving_every
from tests.verbs.write import tally
from tests.verbs.write.test_state import every_kind, filled, reduced, shown


@pytest.fixture
def job(spark, tmp_path, trace):
    job = Nightly(spark, tmp_path, trace, "files")
    job.put("a", [9, 1, 8])
    return job


def test_every_kind_of_resource_takes_in_and_gives_up_input(spark, job):
    def update(**options):
        state = every_kind()
        written = sf.write(filled(state, job.frame()), job.output, state, mode="update", **options)
        assert shown(written.state) == shown(state) == reduced(tally.ids(*job.numbers))
        assert shown(sf.load(job.output, allow_pickle=True)) == shown(state)
        return written.computed_rows

    with saving_every(spark, 0):
        assert update() == 3
    job.put("b", [3, 20])
    with pytest.raises(ValueError, match="'seen' in .* allow_pickle=True"):
        update()
    assert update(allow_pickle=True) == 2
    job.remove("a")
    assert update(allow_pickle=True, gone="drop") == 0


def test_a_cell_that_runs_again_doubles_nothing(job):
    def update(state, mapped=None):
        mapped = mapped or tally.counted(state, job.frame(), job.trace)
        written = sf.write(mapped, job.output, state, mode="update")
        tally.assert_holds(job.output, job.numbers, state, written.state)
        assert job.trace.numbers() == sorted(job.numbers)
        return mapped

    state = tally.tally()
    mapped = update(state, update(state))
    assert tally.values(sf.reduce(state, mapped)) == tally.expected(job.numbers)
    job.put("b", [2])
    update(state)
    job.put("c", [3])
    update(sf.load(job.output))
    job.put("d", [4])
    sf.Checkpoint(**(restored := tally.tally())).restore(job.output)
    update(restored)
    update(state)  # which holds an earlier commit


def test_a_function_reads_the_state_as_one_clean_run_would(job):
    highest = sf.Variable(0, merge="max")

    def rises(id):
        before = int(highest.value)
        highest.accumulate(id)
        return before

    def update():
        mapped = sf.map_rows(rises, job.frame(), schema="before long")
        return sf.write(mapped, job.output, {"highest": highest}, mode="update")

    update()
    job.put("b", [5])
    assert update().state["highest"] == 9
    assert tally.column(job.output, "before") == [0, 0, 9, 9]


def test_a_write_that_only_the_calls_show_is_refused_outside_the_state(job):
    total, method = sf.Variable(0, merge="sum"), "accumulate"
    mapped = sf.map_rows(lambda id: getattr(total, method)(id), job.frame())
    with pytest.raises(ValueError, match="not in state"):
        sf.write(mapped, job.output, mode="update")
    assert not list(job.output.rglob("*.parquet"))
    assert sf.reduce(total, mapped) == 18
    assert sf.write(mapped, job.output, mode="update").rows == 3 and total.value == 18
