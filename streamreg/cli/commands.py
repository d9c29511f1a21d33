"""What each command does."""

import json
import logging
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from streamreg.api.accumulator import Accumulator
from streamreg.api.by_group import GroupFits, ols_by
from streamreg.api.fit import Fit
from streamreg.api.ols import ols
from streamreg.api.states import state_of
from streamreg.api.writing import require_not_input
from streamreg.atomic import local_path, remove_leftovers
from streamreg.cli.arguments import CSV_OPTIONS
from streamreg.design.spec import RowRules
from streamreg.errors import DataError, MissingExtraError, ModelError, OutputError, StateError
from streamreg.execution.runner import Runner
from streamreg.formula import parse
from streamreg.inference.support import require_one_pass, require_plain
from streamreg.inference.vcov import Cluster, NeweyWest, Vcov
from streamreg.sources import Source, csv, open_source
from streamreg.sources.streams import already_read
from streamreg.statistics.state import State

_log = logging.getLogger("streamreg")


def fit(options: Namespace) -> None:
    if options.by or options.output:
        return _fit_by_group(options)
    outline = parse(options.formula).expand(())
    if options.save:
        require_one_pass(outline, "A saved state")
    if options.report:
        from streamreg.api.diagnostics import require_matplotlib

        require_plain(outline, "A report")
        require_matplotlib()
    source = _source(options)
    _check_outputs(source, options.residuals, options.report, options.save)
    if (options.keep or options.residual_columns) and not options.residuals:
        raise ModelError("--keep and --residual-columns need --residuals OUT.")
    if (options.residuals or options.report) and not source.repeatable:
        raise already_read()
    with _running(options) as running:
        result = ols(
            options.formula,
            source,
            vcov=_vcov(options),
            checkpoint=options.checkpoint,
            **_row_rules(options),
            **running,
        )
        _show(result, options.json)
        if options.save:
            with _locked(options.save):
                Accumulator._of(state_of(result, options.formula)).save(options.save)
        if options.residuals:
            columns = options.residual_columns and options.residual_columns.split(",")
            result.residuals(columns=columns, keep=options.keep).write(options.residuals)
        if options.report:
            result.diagnose().report(options.report)


def _fit_by_group(options: Namespace) -> None:
    if not options.by:
        raise ModelError("-o writes the table of --by. For one fit, use --json or --save.")
    for name in ("residuals", "report", "save", "checkpoint"):
        if getattr(options, name):
            raise ModelError(f"--by does not support --{name}.")
    source, rules = _source(options), _row_rules(options)
    _check_outputs(source, options.output)
    with _running(options) as running:
        fits = ols_by(options.formula, source, options.by, vcov=_vcov(options), **rules, **running)
    if options.output:
        fits.write(options.output)
    _show(fits, options.json)


def update(options: Namespace) -> None:
    with _locked(options.state), _running(options) as running:
        state = _state_to_update(options)
        before = state.n
        state.update(_source(options), **running).save(options.state)
    _log.info(f"Added {state.n - before:,} observations: {options.state} has {state.n:,}.")


def merge(options: Namespace) -> None:
    if len(set(map(local_path, options.states))) < len(options.states):
        raise StateError("A state is named twice, so its rows would count twice.")
    with _locked(options.output):
        total = Accumulator.load(options.states[0])
        for path in options.states[1:]:
            state = Accumulator.load(path)
            try:
                total += state
            except (StateError, DataError) as error:
                raise StateError(f"{path} does not merge with those before it. {error}") from error
        total.save(options.output)
    _log.info(
        f"Merged {len(options.states):,} states: {options.output} has {total.n:,} observations."
    )


def summary(options: Namespace) -> None:
    _show(Accumulator.load(options.state).finalize(options.formula), options.json)


def predict(options: Namespace) -> None:
    with _saved_fit(options, options.output) as (result, source):
        shape = options.interval, options.level, options.keep, options.flag_extrapolation
        result.predict(source, *shape).write(options.output)


def diagnose(options: Namespace) -> None:
    with _saved_fit(options, options.report) as (result, source):
        diagnostics = result.diagnose(source)
    print(diagnostics.summary())
    if options.report:
        diagnostics.report(options.report)


def _show(result: Fit | GroupFits, as_json: bool) -> None:
    print(json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else result.summary())


def _source(options: Namespace) -> Source:
    given = {name: value for name in CSV_OPTIONS if (value := getattr(options, name)) is not None}
    return csv(options.data, **given) if given else open_source(options.data)


def _row_rules(options: Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("weights", "freq_weights", "where")}


def _vcov(options: Namespace) -> Vcov:
    if options.cluster:
        return Cluster(*options.cluster)
    return options.vcov if options.newey_west is None else NeweyWest(options.newey_west)


def _check_outputs(source: Source, *paths: str | None) -> None:
    """Before the long work, and not after it."""
    given = [path for path in paths if path]
    if len(set(map(local_path, given))) < len(given):
        raise OutputError(f"Each of {', '.join(given)} needs a path of its own.")
    for path in given:
        require_not_input(path, source)
        if not local_path(path).parent.is_dir():
            raise OutputError(f"Cannot write {path}: its folder does not exist.")


def _state_to_update(options: Namespace) -> Accumulator:
    rules = _row_rules(options)
    if not local_path(options.state).exists():
        if options.formula is None:
            raise StateError(f"There is no state at {options.state}. Pass --formula to start one.")
        return Accumulator(options.formula, **rules)
    saved = Accumulator.load(options.state)
    own = saved._state.rules
    given = replace(RowRules.parse(**rules), ids=own.ids) if any(rules.values()) else own
    asked = State(parse(options.formula or saved.formula), given)
    if not asked.has_model_of(saved._state):
        raise StateError(
            f"{options.state} is a state of {saved._state.describe()}, not of {asked.describe()}."
        )
    return saved


@contextmanager
def _saved_fit(options: Namespace, output: str | None) -> Iterator[tuple[Fit, Source]]:
    result, source = Accumulator.load(options.state).finalize(), _source(options)
    _check_outputs(source, options.state, output)
    with _running(options) as running:
        yield replace(result, _runner=Runner(**running)), source


@contextmanager
def _running(options: Namespace) -> Iterator[dict[str, Any]]:
    """The arguments that say where and how a pass runs."""
    running = {"threads": options.threads, "progress": options.progress}
    if options.scheduler is None:
        yield running
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise MissingExtraError("dask") from error
    try:
        client = Client(options.scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ModelError(
            f"Cannot reach a Dask scheduler at {options.scheduler}: {error}"
        ) from error
    with client:
        yield {**running, "executor": client}


@contextmanager
def _locked(state: str) -> Iterator[None]:
    """Wait until no other command is writing this state."""
    from filelock import FileLock, Timeout

    path = local_path(state)
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    if not path.parent.is_dir():
        raise OutputError(f"Cannot write {state}: its folder does not exist.")
    try:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            _log.info(f"Waiting for another command to finish with {state}.")
            lock.acquire()
    except OSError as error:
        raise OutputError(f"Cannot lock {state}: {error.strerror or error}.") from error
    try:
        remove_leftovers(path)
        yield
    finally:
        lock.release()
