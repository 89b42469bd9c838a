"""`max_errors`: how many bad rows a task may have, and what to say when it has more."""

from __future__ import annotations

import collections

from sparkflow.errors import FunctionError
from sparkflow.tasks.functions.faults import as_function_error, users_lines
from sparkflow.tasks.functions.masking import said

_LEAST_ROWS = 100  # before a share counts
_MESSAGES = 16  # different ones that are counted for each class of exception


class ErrorBudget:
    """That of one map in one task. `limit` is a count if it is an `int`, and else a share.

    Rows are given in order, by their numbers, so where it fails depends on no batch or timing.
    """

    def __init__(self, limit: float, what: str) -> None:
        self._limit, self._what = limit, what
        self._rows = self._before = 0
        self._kinds = collections.Counter[str]()
        self._messages = collections.defaultdict[str, collections.Counter[str]](collections.Counter)
        self._examples: dict[tuple[str, str], BaseException] = {}

    def restart(self) -> None:
        """The task goes on with rows that are numbered from 0 again."""
        self._before = self._rows

    def reach(self, number: int) -> None:
        """The rows before this one are done, and the bad ones among them were given."""
        if self._rows < _LEAST_ROWS <= self._before + number:
            self._rows = _LEAST_ROWS
            self._check()
        self._rows = self._before + number

    def fail(self, number: int, error: BaseException) -> None:
        """This row is bad."""
        self.reach(number)
        self._rows += 1
        kind, message = type(error).__name__, said(error)
        self._kinds[kind] += 1
        if message in (known := self._messages[kind]) or len(known) < _MESSAGES:
            known[message] += 1
            self._examples.setdefault((kind, message), error)
        self._check()

    def _check(self) -> None:
        bad = self._kinds.total()
        if isinstance(self._limit, int):
            is_over = bad > self._limit
        else:
            is_over = self._rows >= _LEAST_ROWS and bad / self._rows > self._limit
        if is_over:
            raise self._error(bad)

    def _error(self, bad: int) -> FunctionError:
        ((kind, count),) = self._kinds.most_common(1)
        example = self._examples[kind, self._messages[kind].most_common(1)[0][0]]
        why = (
            f"{self._what} failed on {bad:,} of its first {self._rows:,} rows in this task, which "
            f"is past max_errors={self._limit}. The commonest cause is above: {kind}, in "
            f"{count:,} of them"
        )
        error = as_function_error(example, f"\n{users_lines(example)}".rstrip() + f"\n{why}")
        error.__cause__, error._of_the_job = example, True
        return error
