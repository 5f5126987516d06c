"""What a traced program shows before it is compiled: a hash of it, what each output depends on, and its memory."""

import functools
import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var
from jax.extend.linear_util import WrappedFun
from jax.tree_util import PyTreeDef

from vsrl_jax.experiments.describing.options import data_digest, stable_repr

CALLS = ("jit", "pjit")
# XLA computes these inside whatever uses them, so a sum over all pairs never stores the pairs.
_FUSED = {
    *("broadcast_in_dim", "iota", "reshape", "slice", "squeeze", "transpose", "unstack"),
    *("bitcast_convert_type", "convert_element_type", "shift_left", "shift_right_logical", "xor"),
    *("abs", "add", "div", "exp", "integer_pow", "log", "max", "min", "mul", "neg", "square", "sub"),
    *("and", "eq", "ge", "gt", "le", "lt", "ne", "not", "or", "select_n"),
}
_REDUCTIONS = {"argmax", "argmin", "reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_sum"}


def opened(jaxpr: Jaxpr | ClosedJaxpr) -> tuple[Jaxpr, Sequence[object]]:
    """A program and its constants. Newer JAX has one class for both kinds."""
    return (jaxpr.jaxpr, jaxpr.consts) if isinstance(jaxpr, ClosedJaxpr) else (jaxpr, ())


def _hash(*parts: str) -> str:
    return hashlib.sha256("|".join(parts).encode()).hexdigest()[:32]


class _Hasher:
    """Names each value after the operation and the values that make it.

    So the order in which independent steps were traced, and steps that nothing uses, make no difference.
    """

    def __init__(self) -> None:
        self._seen: dict[tuple[int, tuple[str, ...]], list[str]] = {}
        self.calls_host = False
        self.asks_host = False
        self.operations = 0

    def whole(self, jaxpr: Jaxpr | ClosedJaxpr) -> str:
        inputs = tuple(f"{place} {var.aval.str_short()}" for place, var in enumerate(opened(jaxpr)[0].invars))
        return _hash(*self._outputs(jaxpr, inputs))

    def _outputs(self, closed: Jaxpr | ClosedJaxpr, inputs: tuple[str, ...]) -> list[str]:
        if (id(closed), inputs) in self._seen:
            return self._seen[id(closed), inputs]
        jaxpr, constants = opened(closed)
        names = {var: f"constant {place}" for place, var in enumerate(jaxpr.constvars)}
        names.update(zip(jaxpr.constvars, map(data_digest, constants), strict=False))
        names.update(zip(jaxpr.invars, inputs, strict=True))

        def name(atom: Var | Literal) -> str:
            return data_digest(atom.val) if isinstance(atom, Literal) else names[atom]

        for step in jaxpr.eqns:
            given = tuple(map(name, step.invars))
            if step.primitive.name in CALLS:
                made = self._outputs(step.params["jaxpr"], given)
            else:
                self.operations += 1
                self.calls_host |= "callback" in step.params or step.primitive.name == "debug_print"
                # A callback that returns nothing, such as one that keeps a log, cannot change the results.
                self.asks_host |= "callback" in step.params and bool(step.outvars)
                stem = _hash(step.primitive.name, self._text(step.params), *given)
                made = [f"{stem}.{place}" for place in range(len(step.outvars))]
            names.update(zip(step.outvars, made, strict=True))
        self._seen[id(closed), inputs] = outputs = list(map(name, jaxpr.outvars))
        return outputs

    def _text(self, value: object) -> str:
        """An operation's parameter, as text that is the same in every process."""
        match value:
            case Jaxpr() | ClosedJaxpr():
                return self.whole(value)
            case Mapping():
                return str(sorted((str(key), self._text(item)) for key, item in value.items()))
            case tuple() | list():
                return str([self._text(item) for item in value])
            case set() | frozenset():
                return str(sorted(map(self._text, value)))
            case None | str() | int() | float():
                return repr(value)
            case WrappedFun() | PyTreeDef():  # rules of differentiation, and how results are nested
                return ""
        return "" if callable(value) else stable_repr(value)


class Fingerprint(NamedTuple):
    """A hash of what a program computes, whether it calls Python, whether it uses what that returns, and its size."""

    digest: str
    calls_host: bool
    asks_host: bool
    operations: int


def fingerprint(jaxpr: ClosedJaxpr, outputs: Sequence[str]) -> Fingerprint:
    """Of a program with every constant that it holds, and of the names of its outputs."""
    hasher = _Hasher()
    return Fingerprint(
        _hash(hasher.whole(jaxpr), *outputs)[:16], hasher.calls_host, hasher.asks_host, hasher.operations
    )


def sources(closed: ClosedJaxpr) -> list[frozenset[int]]:
    """For each output of a program, the places of the inputs that it may depend on."""
    jaxpr = opened(closed)[0]
    none = frozenset[int]()
    found = {var: frozenset({place}) for place, var in enumerate(jaxpr.invars)}

    def of(atom: Var | Literal) -> frozenset[int]:
        return none if isinstance(atom, Literal) else found.get(atom, none)

    for step in jaxpr.eqns:
        found.update(dict.fromkeys(step.outvars, none.union(*map(of, step.invars))))
    return list(map(of, jaxpr.outvars))


def _bytes(var: Var) -> int:
    aval = var.aval
    return math.prod(aval.shape) * aval.dtype.itemsize if isinstance(aval, jax.core.ShapedArray) else 0


def _inner(step: JaxprEqn) -> Iterator[Jaxpr]:
    for value in step.params.values():
        for item in value if isinstance(value, tuple | list) else [value]:
            if isinstance(item, Jaxpr | ClosedJaxpr):
                yield opened(item)[0]


def _is_fused(step: JaxprEqn) -> bool:
    if step.primitive.name in CALLS:
        return all(_is_fused(part) for inner in _inner(step) for part in inner.eqns)
    return step.primitive.name in _FUSED


def footprint(jaxpr: ClosedJaxpr) -> int:
    """The most bytes that a program's values take at one time, apart from its arguments."""

    @functools.cache
    def peak(jaxpr: Jaxpr) -> int:
        steps = [(step, _is_fused(step), [v for v in step.invars if isinstance(v, Var)]) for step in jaxpr.eqns]
        stored = {v for v in jaxpr.outvars if isinstance(v, Var)}
        last_use = {v: place for place, (*_, given) in enumerate(steps) for v in given} | dict.fromkeys(stored, -1)
        stored.update(v for s, fused, given in steps if not (fused or s.primitive.name in _REDUCTIONS) for v in given)
        live: dict[Var, int] = {}
        held = most = 0
        for place, (step, fused, given) in enumerate(steps):
            sizes = {var: _bytes(var) for var in step.outvars if var in last_use}
            if fused:  # a value that is not stored holds on to what it is made from
                source = max((live.get(v, _bytes(v)) for v in given), default=0)
                sizes = {var: size if var in stored else min(size, source) for var, size in sizes.items()}
            made = sum(sizes.values())
            inside = 0 if fused else max(map(peak, _inner(step)), default=0)
            most = max(most, held + (made + inside if step.primitive.name in ("scan", "while") else max(made, inside)))
            live |= sizes
            held += made - sum(live.pop(v, 0) for v in given if last_use[v] == place)
        return most

    return peak(opened(jaxpr)[0])
