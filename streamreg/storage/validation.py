"""Checking a saved tree before anything in it reaches a kernel, since kernels check no bounds.

Keys that are not known here are let through. A failure is a ValueError, or whatever a tree of the
wrong form provokes; `archive.interpreting` turns either into a StateError.
"""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.design.expressions.vectors import Kind
from streamreg.design.labels import canonical, keys_of
from streamreg.design.layout import Layout
from streamreg.design.spec import RowRules, Spec
from streamreg.formula import Category
from streamreg.kernels.accumulate import LARGEST
from streamreg.moments.moments import Moments
from streamreg.moments.products import dense_slots

Tree = Mapping[str, Any]


def require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"it is inconsistent in {what}.")


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**63


def check_state(saved: Tree) -> None:
    rules = saved["rules"]
    require(isinstance(rules["weights"], str | None) and _are(str, rules["ids"]), "its rules")
    require(isinstance(rules["where"], str | None) and rules["where"] != "", "its filter")
    require(rules["frequency"] in (False, rules["weights"] is not None), "its weights")
    for file in saved["files"]:
        texts = [file["path"], file["machine"], file["digest"], *chain(*file["keys"])]
        require(_are(str, texts) and "\0" not in file["path"], "the record of a file")
        require(_are(int, file["stamp"]) and _are(bool, [file.get("deleted", False)]), "a stamp")
    if (robust := saved.get("robust")) is not None:
        require(robust["sandwiches"], "its standard errors")
        for each in robust["sandwiches"]:
            require(
                each.keys() == {"name", "meat", "df", "factor", "unknown", "note"}, "its errors"
            )
            require(_are(str, [each["name"], each["note"]]), "the name of its errors")
            require(_are(int | float, [each["df"], each["factor"]]), "the factors of its errors")
            for matrix in (each["meat"], *[each["unknown"]] * (each["unknown"] is not None)):
                _check_array(matrix, (len(each["meat"]),) * 2, "a covariance")


def check_spec(spec: Spec, rules: RowRules) -> None:
    model, kinds = spec.model, dict(spec.kinds)
    require(spec.rules == rules, "its rules")
    require(_are(str, [*chain(*spec.zones)]), "its time zones")
    require(len(model.effects) <= 1 and not model.pending, "its model")
    terms = (*model.terms, *model.endogenous, *model.instruments)
    numeric = {model.response, *model.offsets}
    factors = {*numeric, *(factor for term in terms for factor in term.factors)}
    require(kinds.keys() == {factor.name for factor in factors}, "the kinds of its columns")
    for factor in factors:
        is_category = kinds[factor.name] is Kind.CATEGORY
        if factor.transform is not None:
            require(is_category == isinstance(factor.transform, Category), f"the kind of {factor}")
        if factor in numeric:
            require(not is_category and len(factor.column_names) == 1, f"the kind of {factor}")


def restore_checked(reducer: Any, saved: Tree) -> None:
    """Restore a reducer that has seen no rows."""
    if isinstance(reducer, Moments):
        _check_moments(saved, reducer)
    else:
        _check_like(saved, reducer.snapshot(), "summary")
    reducer.restore(saved)


def _check_moments(saved: Tree, empty: Moments) -> None:
    slots, counts, columns = saved["slots"], saved["counts"], len(empty.layout.products)
    _check_like(counts, vars(empty.counts), "counts")
    require(all(map(is_count, (counts["rows"], counts["dropped"]))), "its counts")
    require(0 <= counts["observations"] < 2.0**1000, "its counts")
    if not empty.layout.spec.rules.frequency:
        require(counts["observations"] == counts["rows"], "its counts")
    levels = [
        _count_levels(groups["values"], len(factors))
        for groups, factors in zip(slots["groups"], empty.slots.factors, strict=True)
    ]
    require(all(0 < n <= counts["rows"] for n in levels) or not counts["rows"], "its levels")
    size = _count_slots(slots, levels, empty.layout)
    for orders in slots["orders"].values():
        require(_are(pa.Array, orders), "the order of levels")
    require(_are(pa.Array, [*slots.get("preferred", {}).values()]), "the order of levels")
    _check_array(saved["sums"], (2, size * (size + 1) // 2), "sums")
    _check_array(saved["origin"], (columns,), "origin")
    _check_array(saved["rounding"], (2, columns), "rounding")
    _check_array(saved["extent"], (2, columns), "extent", finite=False)
    require(np.abs(saved["origin"]).max() <= LARGEST and saved["sums"][0, 0] >= 0, "its sums")
    for effect, count in zip(saved["effects"], empty.slots.of_effects(levels), strict=True):
        _check_array(effect["rows"], (count,), "the rows of an effect", np.int64)
        require((effect["rows"] > 0).all(), "the rows of an effect")
        require(sum(effect["rows"].tolist()) == counts["rows"], "the rows of an effect")
        if count:
            _check_array(effect["sums"], (2, count, size), "the sums of an effect")


def _count_levels(values: list[pa.Array], columns: int) -> int:
    require(_are(pa.Array, values) and len(values) in (0, columns), "its levels")
    if not values:
        return 0
    for labels in values:
        require(len(labels) == len(values[0]) > 0 and not labels.null_count, "its levels")
        require(canonical(labels, "a level").type == labels.type, "the type of its levels")
    keys = keys_of(values)
    ordered = keys[np.lexsort(keys.T)]
    require((ordered[1:] != ordered[:-1]).any(axis=1).all(), "its levels, of which two are alike")
    return len(keys)


def _count_slots(slots: Tree, levels: list[int], layout: Layout) -> int:
    """The slots of the levels must fill the table after the dense ones, each exactly once."""
    expected = [dense_slots(len(layout.products))]
    places = [np.arange(len(layout.products))]
    require(len(slots["first_slots"]) == len(layout.groupings), "its slots")
    for grouping, firsts, count in zip(
        layout.groupings, slots["first_slots"], levels, strict=False
    ):
        _check_array(firsts, (count,), "first_slots", np.int64)
        width = len(grouping.columns)
        places.append((firsts[:, None] + np.arange(width)).ravel())
        expected.append(np.column_stack([np.tile(grouping.columns, count), firsts.repeat(width)]))
    place = np.concatenate(places)
    _check_array(slots["table"], (len(place), 2), "the table of slots", np.int64)
    require(np.array_equal(np.sort(place), np.arange(len(place))), "its slots")
    require(np.array_equal(slots["table"][place], np.concatenate(expected)), "its slots")
    return len(place)


def _check_like(saved: Any, empty: Any, name: str) -> None:
    """`saved` must have the form of the snapshot of a reducer that has seen no rows."""
    if isinstance(empty, dict):
        if "groups" in empty:  # a table with a row for each group
            values = saved["groups"]["values"]
            count = _count_levels(values, len(values))
            _check_array(saved["rows"], (count, *empty["rows"].shape[1:]), "a table of groups")
        elif "head" in empty:  # sums over windows, and the rows at both ends
            width, held = len(empty["head"]), saved["head"].shape[-1]
            for end in ("head", "tail"):
                _check_array(saved[end], (width, held), end)
                require(np.abs(saved[end]).sum() < LARGEST / 4, end)
            _check_array(saved["total"], (width, width) if saved["total"].ndim else (), "total")
        else:
            for key in empty:
                _check_like(saved[key], empty[key], key)
    elif isinstance(empty, list):
        for each, blank in zip(saved, empty, strict=True):
            _check_like(each, blank, name)
    elif isinstance(empty, np.ndarray):
        _check_array(saved, empty.shape, name, empty.dtype.type, np.isfinite(empty).all())
    elif isinstance(empty, bool):
        require(isinstance(saved, bool), name)
    elif isinstance(empty, int | float):
        require(isinstance(saved, int | float) and abs(saved) < 2.0**1023, name)


def _check_array(
    array: Any, shape: tuple[int, ...], name: str, dtype: Any = np.float64, finite: object = True
) -> None:
    require(isinstance(array, np.ndarray) and array.dtype == dtype, f"the type of {name}")
    require(array.shape == shape, f"the shape of {name}")
    require(not finite or np.isfinite(array).all(), f"the values of {name}")


def _are(kind: Any, items: object) -> bool:
    return isinstance(items, list | tuple) and all(isinstance(item, kind) for item in items)
