"""`Variable`."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt

from sparkflow.arrays.arithmetic import DType
from sparkflow.arrays.keys.casting import exact, natural, numeric_dtype
from sparkflow.errors import BadTypeError
from sparkflow.resources.handle import Handle, OwnedCopy, check_scope, check_staleness, label
from sparkflow.state.combiners.rules import VARIABLE_RULES, parse
from sparkflow.state.combiners.tracing import Merge
from sparkflow.state.copies.access import Spec
from sparkflow.state.optimizers import Optimizer, check_optimizer
from sparkflow.state.variable.layout import VariableLayout
from sparkflow.state.variable.value import VariableValue


class Variable(Handle):
    """A number or an array of fixed type and shape, which tasks read and fill.

    Without `merge`, tasks can only read it. With a rule, each task writes to a private copy,
    and `sf.reduce` merges those so that every row counts once, whatever Spark retries.
    A variable with a `name` is shared by the sessions of one runtime; any other is freed with
    its session, or with its last handle.

    With `scope="global"` it lives on the parameter server, and `staleness` is how many of a
    task's writes may wait before the task pushes them and pulls the value again.

    >>> total = sf.Variable(10, merge="sum")
    >>> total.accumulate([1, 2, 3])
    >>> int(total.value)
    16
    """

    def __init__(
        self,
        initial_value: npt.ArrayLike,
        *,
        dtype: npt.DTypeLike | None = None,
        name: str | None = None,
        merge: str | Merge | None = None,
        scope: str = "partition",
        optimizer: Optimizer | None = None,
        staleness: int = 0,
    ) -> None:
        what, rule = label("Variable", name), parse(merge, VARIABLE_RULES)
        start = f"the initial value of {what}"
        kind = (
            natural(initial_value, start).dtype if dtype is None else numeric_dtype(dtype, "dtype")
        )
        check_optimizer(optimizer)
        rule.check_scope(scope, what)
        if optimizer and kind.kind != "f":
            if dtype is not None:
                raise BadTypeError(f"{what} has an optimizer, which needs a float dtype")
            kind = np.dtype(np.float64)
        kind = rule.variable_dtype(kind, what, given=dtype is not None)
        initial = exact(initial_value, kind, start)
        layout = VariableLayout(kind, initial.shape, rule, what, optimizer)
        options = {"optimizer": optimizer, "staleness": check_staleness(staleness, scope)}
        spec = Spec("Variable", name, what, layout, check_scope(scope), options=options)
        resource = OwnedCopy(spec, layout.create(initial))
        resource.initial = resource.lend()
        self._declare(resource, shared=name is not None)

    @property
    def value(self) -> Any:
        """A read-only array that later writes do not change; a NumPy scalar for shape `()`."""
        access = self._reader()
        value = None if access.pending else access.memo.get(None)
        return access.recall(None, VariableValue.snapshot) if value is None else value

    @property
    def dtype(self) -> DType:
        """The type of its elements."""
        return self._layout.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of its value."""
        return self._layout.shape

    @property
    def optimizer(self) -> Optimizer | None:
        """What `apply_gradient` steps by. Setting one of the same kind keeps its state.

        >>> w = sf.Variable(0.0, optimizer=sf.optim.SGD(1.0))
        >>> w.optimizer = sf.optim.SGD(0.25)
        >>> w.apply_gradient(1.0)
        >>> float(w.value)
        -0.25
        """
        return self._layout.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer | None) -> None:
        check_optimizer(optimizer)
        if optimizer and self.dtype.kind != "f":
            raise BadTypeError(
                f"{self._layout.what} holds {self.dtype}, and an optimizer needs a float dtype"
            )
        self._writer().set_optimizer(optimizer)

    @property
    def _layout(self) -> VariableLayout:
        return self._access.spec.layout  # type: ignore[return-value]

    def take(self, indices: npt.ArrayLike) -> Any:
        """`value[indices]`, without reading the other rows."""
        return self._reader().read(VariableValue.take, indices)

    def assign(self, v: npt.ArrayLike) -> None:
        """Replace the value. A smaller array is broadcast."""
        self._writer().write(VariableValue.assign, v)

    def assign_add(self, d: npt.ArrayLike) -> None:
        """Add to the value. A smaller array is broadcast."""
        if not self._buffered(VariableValue.assign_add, None, d):
            self._writer().write(VariableValue.assign_add, d)

    def scatter_add(self, indices: npt.ArrayLike, d: npt.ArrayLike) -> None:
        """Add `d` to the rows at `indices`, which are never negative. Repeated indices add up."""
        if not self._buffered(VariableValue.scatter_add, indices, d):
            self._writer().write(VariableValue.scatter_add, indices, d)

    def accumulate(self, v: npt.ArrayLike) -> None:
        """Combine by the merge rule one value of this shape, or a batch with rows on axis 0."""
        if not self._buffered(VariableValue.accumulate, None, v):
            self._writer().write(VariableValue.accumulate, v)

    def apply_gradient(self, g: npt.ArrayLike, indices: npt.ArrayLike | None = None) -> None:
        """Take one step of the optimizer, where the variable lives. NaN and infinity raise.

        With `indices`, `g` has a row for each, and only those rows move. The gradients of a
        repeated index are added before the step.

        >>> w = sf.Variable(np.zeros(3), optimizer=sf.optim.SGD(0.5))
        >>> w.apply_gradient([1.0, 2.0, 4.0], indices=[0, 2, 2])
        >>> w.value.tolist()
        [-0.5, 0.0, -3.0]
        """
        self._writer().write(VariableValue.apply_gradient, g, indices)

    def reset(self, *, forget_batch_id: bool = False) -> None:
        """Go back to the initial value, and forget the optimizer's state.

        The batch ids that `sf.reduce` applied are kept, unless `forget_batch_id`.
        """
        self._writer().reset(forget_batch_id)
