"""Update rules for `apply_gradient`. They hold settings; the resource holds the state."""

from __future__ import annotations

import math
import numbers
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, asdict, dataclass, fields
from types import EllipsisType
from typing import Any, ClassVar

import numpy as np

from sparkflow.arrays.arithmetic import Array, DType
from sparkflow.arrays.keys.casting import exact
from sparkflow.arrays.keys.store import Store
from sparkflow.errors import BadTypeError, BadValueError
from sparkflow.state.combiners.base import Form

PREFIX = "optimizer."  # of the arrays in a variable's store that are its optimizer's state
_STEPS = "steps"  # the one part of the state that is not shaped like the variable

State = dict[str, Array]


@dataclass(frozen=True)
class Optimizer(ABC):
    """The base of `SGD`, `Adagrad` and `Adam`. One instance can serve many resources."""

    _parts: ClassVar[tuple[str, ...]] = ()

    rate: float

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            value, said = getattr(self, name), f"{type(self).__name__}'s {name}"
            if isinstance(value, bool) or not isinstance(value, numbers.Real):
                raise BadTypeError(f"{said} is {value!r}; expected a number")
            number = float(value)
            if name.startswith("beta") and not 0 <= number < 1:
                raise BadValueError(f"{said} is {value!r}; expected at least 0 and less than 1")
            if not 0 <= number < math.inf or (name == "epsilon" and not number):
                least = "above 0" if name == "epsilon" else "of 0 or more"
                raise BadValueError(f"{said} is {value!r}; expected a finite number {least}")
            object.__setattr__(self, name, number)

    def describe(self) -> dict[str, str | float]:
        """Its kind and settings, as plain data.

        >>> sf.optim.SGD(0.1).describe()
        {'kind': 'SGD', 'rate': 0.1}
        """
        return {"kind": type(self).__name__, **asdict(self)}

    @abstractmethod
    def _step(self, gradient: Array, state: State) -> tuple[Array, State]:
        """What to add to the value, and the next state. Neither argument is changed."""

    def _forms(self, dtype: DType, shape: tuple[int, ...]) -> dict[str, Form]:
        """Its state for one value. Steps are floats, because copies' counts are averaged."""
        steps: Form = np.dtype(np.float64), ()
        each: Form = np.promote_types(dtype, np.float32), shape
        return {part: steps if part == _STEPS else each for part in self._parts}

    def _checked_step(
        self, gradient: Array, before: State, dtype: DType, what: str
    ) -> tuple[Array, State]:
        """`_step`, with the next state in the types that values of `dtype` keep it in."""
        with np.errstate(over="ignore", invalid="ignore"):
            step, after = self._step(gradient, before)
        if not all(np.isfinite(array).all() for array in (step, *after.values())):
            raise BadValueError(f"the gradient for {what} is so large that the step overflows")
        forms, said = self._forms(dtype, ()), f"the optimizer's state for {what}"
        return step, {part: exact(after[part], forms[part][0], said) for part in forms}


@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent: `value -= rate * g`. It has no state.

    >>> w = sf.Variable([1.0, 2.0], optimizer=sf.optim.SGD(0.5))
    >>> w.apply_gradient([1.0, -1.0])
    >>> w.value.tolist()
    [0.5, 2.5]
    """

    def _step(self, gradient: Array, state: State) -> tuple[Array, State]:
        return -self.rate * gradient, {}


@dataclass(frozen=True)
class Adagrad(Optimizer):
    """Adagrad: `squares += g**2`, then `value -= rate * g / (sqrt(squares) + epsilon)`.

    >>> w = sf.Variable(0.0, optimizer=sf.optim.Adagrad(1.0))
    >>> w.apply_gradient(3.0)
    >>> w.apply_gradient(4.0)
    >>> round(float(w.value), 6)
    -1.8
    """

    _parts = ("squares",)

    _: KW_ONLY
    epsilon: float = 1e-10

    def _step(self, gradient: Array, state: State) -> tuple[Array, State]:
        squares = state["squares"] + gradient * gradient
        return -self.rate * gradient / (np.sqrt(squares) + self.epsilon), {"squares": squares}


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam, with both moments corrected for their start at zero.

    With `indices`, the other rows and their moments stay as they are; the count of steps is
    the whole variable's. A table counts the steps of each key.

    >>> w = sf.Variable(1.0, optimizer=sf.optim.Adam(0.1))
    >>> w.apply_gradient(250.0)
    >>> round(float(w.value), 6)
    0.9
    """

    _parts = ("mean", "mean_square", _STEPS)

    _: KW_ONLY
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def _step(self, gradient: Array, state: State) -> tuple[Array, State]:
        steps = state[_STEPS] + 1
        mean = self.beta1 * state["mean"] + (1 - self.beta1) * gradient
        square = self.beta2 * state["mean_square"] + (1 - self.beta2) * gradient * gradient
        spread = np.sqrt(square / (1 - self.beta2**steps)) + self.epsilon
        step = -self.rate / (1 - self.beta1**steps) * mean / spread
        return step, {"mean": mean, "mean_square": square, _STEPS: steps}


KINDS: dict[str, type[Optimizer]] = {"SGD": SGD, "Adagrad": Adagrad, "Adam": Adam}


def check_optimizer(optimizer: Optimizer | None) -> None:
    """Check an `optimizer=` argument."""
    if optimizer is not None and type(optimizer) not in KINDS.values():
        raise BadTypeError(
            f"optimizer={optimizer!r}; expected sf.optim.SGD(rate), sf.optim.Adagrad(rate) "
            "or sf.optim.Adam(rate)"
        )


def from_description(description: Any) -> Optimizer:
    """The optimizer whose `describe()` gave this."""
    try:
        settings = dict(description)
        return KINDS[settings.pop("kind")](**settings)
    except (KeyError, TypeError, ValueError) as error:
        raise BadValueError(f"{description!r} does not describe an optimizer ({error})") from None


class OptimizerState:
    """An optimizer's arrays in one variable's store. They are zeros until the first step.

    An overlay starts from a copy of its base's.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        shape: tuple[int, ...],
        dtype: DType,
        store: Store,
        base: Store | None,
    ) -> None:
        self._optimizer, self._store = optimizer, store
        self._inherited = {} if base is None else base.arrays
        self._dtype = dtype
        self._forms = {part: form[::-1] for part, form in optimizer._forms(dtype, shape).items()}

    def _read(self, part: str, rows: Array | EllipsisType) -> Array:
        held = self._store.arrays.get(PREFIX + part, self._inherited.get(PREFIX + part))
        if held is None:
            held = np.broadcast_to(0.0, self._forms[part][0])
        return np.asarray(held if part == _STEPS else held[rows], np.float64)

    def _own(self, part: str) -> Array:
        name = PREFIX + part
        if name not in self._store.arrays:
            array = self._store.allocate(name, *self._forms[part])
            if name in self._inherited:
                array[...] = self._inherited[name]
        return self._store.arrays[name]

    def step(self, gradient: Array, rows: Array | EllipsisType, what: str) -> tuple[Array, State]:
        """The change to some distinct rows (or `...`), and the state to `keep` once it is made."""
        before = {part: self._read(part, rows) for part in self._forms}
        return self._optimizer._checked_step(gradient, before, self._dtype, what)

    def keep(self, state: State, rows: Array | EllipsisType) -> None:
        """Store what `step` gave."""
        for part, array in state.items():
            self._own(part)[... if part == _STEPS else rows] = array

    def flat(self) -> Array | None:
        """All of it end to end, if a step was taken in this store."""
        if not any(PREFIX + part in self._store.arrays for part in self._forms):
            return None
        return np.concatenate([self._read(part, ...).reshape(-1) for part in self._forms])

    def assign(self, flat: Array) -> None:
        """Replace all of it by an array like `flat()`."""
        for part, (shape, _) in self._forms.items():
            own, flat = np.split(flat, [math.prod(shape)])
            self._own(part)[...] = own.reshape(shape)


def carried_over(
    arrays: dict[str, Array], old: Optimizer | None, new: Optimizer | None
) -> dict[str, Array]:
    """A value's arrays once it has a new optimizer: without the state of one of another kind."""
    same = type(old) is type(new)
    return {name: array for name, array in arrays.items() if same or not name.startswith(PREFIX)}
