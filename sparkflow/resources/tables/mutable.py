"""`MutableHashTable`."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from sparkflow.arrays.keys.keys import Keys, KeyType, Part, parse_part
from sparkflow.errors import BadTypeError
from sparkflow.resources.handle import OwnedCopy, check_scope, check_staleness, label
from sparkflow.resources.tables import shortcuts
from sparkflow.resources.tables.static import HashTable, static_copy
from sparkflow.resources.tables.table import Table
from sparkflow.state.combiners.base import Combiner
from sparkflow.state.combiners.rules import TABLE_RULES, parse
from sparkflow.state.combiners.tracing import Merge
from sparkflow.state.copies.access import Spec
from sparkflow.state.optimizers import Optimizer, check_optimizer
from sparkflow.state.protocols import KeyDType, KeysLike
from sparkflow.state.table.buffers import REMOVE
from sparkflow.state.table.fields import Field
from sparkflow.state.table.initializers import Normal, Uniform
from sparkflow.state.table.value import TableLayout, TableValue


class MutableHashTable(Table):
    """A table that tasks read and fill. A value is shaped like `default_value`.

    Without `merge`, tasks can only read it. With a rule, each task writes to a private copy,
    and `sf.reduce` merges those so that every row counts once, whatever Spark retries.
    A `shared_name`, or a `name` with `checkpoint=True`, shares it among the sessions of one
    runtime; otherwise it is freed with its session, or with its last handle.

    With `scope="global"` it lives on the parameter server, and tasks move only the keys that
    they touch. `staleness` is how many of a task's writes may wait before it pushes them.

    An `initializer` gives each absent key a value of its own, from which its first `accumulate`
    or `apply_gradient` starts. An `optimizer` keeps its state for each key.

    >>> counts = sf.MutableHashTable(str, np.int64, 0, merge="sum")
    >>> counts.accumulate(["a", "b", "a"], 1)
    >>> counts.to_dict()
    {'a': 2, 'b': 1}
    """

    def __init__(
        self,
        key_dtype: KeyDType,
        value_dtype: DTypeLike,
        default_value: ArrayLike | None,
        *,
        shared_name: str | None = None,
        name: str | None = None,
        checkpoint: bool = True,
        merge: str | Merge | None = None,
        scope: str = "partition",
        staleness: int = 0,
        initializer: Normal | Uniform | None = None,
        optimizer: Optimizer | None = None,
    ) -> None:
        what = label("MutableHashTable", name if shared_name is None else shared_name)
        keys, known_as = KeyType.declare(key_dtype), shared_name or name
        layout = mutable_layout(
            keys, value_dtype, default_value, merge, what, initializer, optimizer
        )
        options = {
            "staleness": check_staleness(staleness, scope),
            "initializer": initializer,
            "optimizer": optimizer,
        }
        layout.rule.check_scope(check_scope(scope), what)
        spec = Spec("MutableHashTable", known_as, what, layout, check_scope(scope), options=options)
        self._start(spec, layout.create(), shared_name, checkpoint)

    def _start(
        self, spec: Spec, empty: TableValue, shared_name: str | None, checkpoint: bool
    ) -> None:
        resource = OwnedCopy(spec, empty.copy())
        resource.initial, resource.checkpointed = empty, bool(checkpoint)
        resource.use_buffer(empty.layout.replacing_buffer())
        strict = shared_name is not None
        shared = strict or (spec.name is not None and checkpoint)
        self._declare(resource, shared=shared, strict=strict)

    def _shortcuts(self) -> shortcuts.Shortcuts:
        methods = super()._shortcuts()
        if TableValue.accumulate in self._access.buffer.methods:
            general = self.accumulate
            methods["accumulate"] = shortcuts.accumulate(self._access, self._layout, general)
        return methods

    def _gathered(self, value: TableValue) -> HashTable:
        return static_copy(value.layout, *value.export())

    @property
    def optimizer(self) -> Optimizer | None:
        """What `apply_gradient` steps by. Setting one of the same kind keeps each key's state."""
        return self._layout.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer | None) -> None:
        layout, spec = self._layout, self._access.spec
        if "optimizer" not in spec.options:
            raise BadTypeError(f"{spec.what} takes no optimizer; use a MutableHashTable")
        _check_optimizer(optimizer, layout.fields[0].part, layout.rule, layout.what)
        self._writer().set_optimizer(optimizer)

    def _keys_to_write(self, keys: KeysLike) -> Keys:
        return self._layout.key_type.parse(keys, self._layout.what, writing=True)

    def insert(self, keys: KeysLike, values: ArrayLike) -> None:
        """Set a value per key, or one value for all the keys. Of repeated keys, the last wins."""
        if not self._buffered(TableValue.insert, keys, values):
            batch = self._keys_to_write(keys)
            self._writer().write(TableValue.insert, batch, self._layout.parse_values(values, batch))

    def accumulate(self, keys: KeysLike, values: ArrayLike, *, ragged: bool = False) -> None:
        """Combine values into keys by the merge rule. A key's first value starts it.

        With `ragged`, the keys are a list of lists or an Arrow list array, and `values` is one
        value for all of them, or has the same row lengths.
        """
        if ragged:
            rows, keys = self._flatten(keys)
            shape, what = self._layout.fields[0].shape, f"the value for {self._layout.what}"
            values = rows.align(values, shape, what)
        elif self._buffered(TableValue.accumulate, keys, values):
            return
        batch = self._keys_to_write(keys)
        addends = self._layout.parse_addends(values, batch)
        self._writer().write(TableValue.accumulate, batch, addends)

    def apply_gradient(self, keys: KeysLike, gradients: ArrayLike) -> None:
        """Take one step of the optimizer for each key. A repeated key's gradients add up first.

        An absent key starts from the initializer's value, or else from 0. NaN and infinity raise.

        >>> table = sf.MutableHashTable(str, float, 0, optimizer=sf.optim.SGD(0.5))
        >>> table.apply_gradient(["a", "b", "b"], [1.0, 2.0, 4.0])
        >>> table.to_dict()
        {'a': -0.5, 'b': -3.0}
        """
        self._layout.require_optimizer()
        batch = self._keys_to_write(keys)
        parsed = np.asarray(self._layout.parse_addends(gradients, batch))
        self._layout.require_finite(parsed)
        self._writer().write(TableValue.apply_gradient, batch, parsed)

    def remove(self, keys: KeysLike) -> None:
        """Forget keys. An absent key is no error."""
        if not self._buffered(TableValue.remove, keys, REMOVE):
            self._writer().write(TableValue.remove, self._keys_to_write(keys))

    def reset(self, *, forget_batch_id: bool = False) -> None:
        """Forget every key.

        The batch ids that `sf.reduce` applied are kept, unless `forget_batch_id`.
        """
        self._writer().reset(forget_batch_id)

    def freeze(self) -> HashTable:
        """A private `HashTable` with the contents as they are now."""
        return static_copy(self._layout, *self._reader().read(TableValue.export))


def mutable_layout(
    key_type: KeyType,
    dtype: DTypeLike,
    default: ArrayLike | None,
    merge: str | Merge | None,
    what: str,
    initializer: Normal | Uniform | None = None,
    optimizer: Optimizer | None = None,
) -> TableLayout:
    """Check the declaration of a table that can be written."""
    rule, part = parse(merge, TABLE_RULES), parse_part(dtype, "value_dtype")
    rule.check_table(part, what)
    _check_optimizer(optimizer, part, rule, what)
    if initializer is not None and type(initializer) not in (Normal, Uniform):
        raise BadTypeError(
            f"initializer={initializer!r}; expected sf.initializers.Normal(stddev) or "
            "sf.initializers.Uniform(low, high)"
        )
    if initializer and (isinstance(part, type) or part.kind != "f"):
        raise BadTypeError(f"{what} has an initializer, which needs a float value_dtype")
    fields = (Field.declare(None, part, default),)
    return TableLayout(key_type, fields, rule, what, initializer, optimizer)


def _check_optimizer(optimizer: Optimizer | None, part: Part, rule: Combiner, what: str) -> None:
    check_optimizer(optimizer)
    if optimizer and (isinstance(part, type) or part.kind != "f"):
        raise BadTypeError(f"{what} has an optimizer, which needs a float value_dtype")
    if optimizer:
        rule.check_table_optimizer(what)
