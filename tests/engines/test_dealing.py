"""Dealing a rate's turns to executors that come, go, and lose messages."""

import collections

from hypothesis import given, settings
from hypothesis import strategies as st

from sparkflow.engines.classic.dealing import Deal

NAMES = st.sampled_from("abcd")


class Executors:
    """What each believes that it has. A message that fails may yet have arrived."""

    def __init__(self):
        self.own, self.faults, self.messages = {}, {}, 0

    def send(self, name, data):
        self.messages += 1
        if self.faults.get(name) != "lost":
            self.own[name] = {place for place, bit in enumerate(data) if bit}
        assert sum(map(len, self.own.values())) == len(set().union(*self.own.values()))
        return name not in self.faults

    def shares(self):
        return {name: round(len(own) / 4096, 2) for name, own in self.own.items()}


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(
            st.dictionaries(NAMES, st.integers(0, 3)),
            st.dictionaries(NAMES, st.sampled_from(["lost", "unanswered", "leaving"]), max_size=2),
        ),
        max_size=8,
    )
)
def test_no_turn_ever_has_two_owners_and_a_clean_round_mends_all(rounds):
    executors, lives = Executors(), collections.Counter()
    deal = Deal(executors.send)
    for tasks, faults in [*rounds, ({"a": 3, "b": 1, "c": 0}, {})]:
        lives.update(set("abcd") - tasks.keys())  # an executor that has gone never comes back
        running = {f"{name}{lives[name]}": count for name, count in tasks.items()}
        executors.faults = {f"{name}{lives[name]}": how for name, how in faults.items()}
        executors.own = {name: own for name, own in executors.own.items() if name in running}
        deal.update(running, {name for name in running if executors.faults.get(name) != "leaving"})
    assert [executors.shares().get(name, 0) for name in running] == [0.75, 0.25, 0]


def test_an_idle_application_has_equal_shares_and_a_steady_one_sends_nothing():
    executors = Executors()
    deal = Deal(executors.send)
    for tasks in (0, 2, 2):
        assert deal.update({"a": tasks, "b": tasks}, {"a", "b"})
    assert (executors.shares(), executors.messages) == ({"a": 0.5, "b": 0.5}, 2)


def test_an_executor_that_is_leaving_keeps_its_share_until_it_has_gone():
    executors = Executors()
    deal = Deal(executors.send)
    deal.update({"a": 1, "b": 1}, {"a", "b"})
    deal.update({"a": 1, "b": 1, "c": 1}, {"b", "c"})
    assert executors.shares() == {"a": 0.5, "b": 0.25, "c": 0.25}
    del executors.own["a"]
    deal.update({"b": 1, "c": 1}, {"b", "c"})
    assert executors.shares() == {"b": 0.5, "c": 0.5}
