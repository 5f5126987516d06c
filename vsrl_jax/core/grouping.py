"""Sorts things into groups."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

import numpy as np

T = TypeVar("T")
Name = TypeVar("Name", bound=Hashable)


def grouped(items: Iterable[T], by: Callable[[T], Name]) -> dict[Name, list[T]]:
    """The items under what `by` gives for each, all in their first order."""
    groups: dict[Name, list[T]] = {}
    for item in items:
        groups.setdefault(by(item), []).append(item)
    return groups


def positions(names: Iterable[Name]) -> dict[Name, list[int]]:
    """Where each name stands."""
    listed = list(names)
    return grouped(range(len(listed)), listed.__getitem__)


def spans(mask: np.ndarray) -> list[tuple[int, int]]:
    """The start and the end of each unbroken run of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
