"""From the options that commands share to the arguments of the Python interface."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from streamreg.api.writing import require_not_input
from streamreg.atomic import local_path
from streamreg.cli.arguments import CSV_OPTIONS
from streamreg.errors import MissingExtraError, ModelError, OutputError
from streamreg.inference.vcov import Cluster, NeweyWest, Vcov
from streamreg.sources import Source, csv, open_source


def source_of(options: Namespace) -> Source:
    given = {name: value for name in CSV_OPTIONS if (value := getattr(options, name)) is not None}
    return csv(options.data, **given) if given else open_source(options.data)


def row_rules_of(options: Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("weights", "freq_weights", "where")}


def vcov_of(options: Namespace) -> Vcov:
    if options.cluster:
        return Cluster(*options.cluster)
    return options.vcov if options.newey_west is None else NeweyWest(options.newey_west)


def check_outputs(source: Source, *paths: str | None) -> None:
    """Before the long work, and not after it."""
    given = [path for path in paths if path]
    if len(set(map(local_path, given))) < len(given):
        raise OutputError(f"Each of {', '.join(given)} needs a path of its own.")
    for path in given:
        require_not_input(path, source)
        if not local_path(path).parent.is_dir():
            raise OutputError(f"Cannot write {path}: its folder does not exist.")


@contextmanager
def runner_options(options: Namespace) -> Iterator[dict[str, Any]]:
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
