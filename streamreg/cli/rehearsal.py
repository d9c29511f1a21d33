"""Small fits that between them call every kernel, so that all are compiled and cached.

A test names any kernel that they miss.
"""

from argparse import Namespace
from collections.abc import Callable
from itertools import product

import numpy as np
import pyarrow as pa
from scipy import sparse

from streamreg.covariance import Cluster, DriscollKraay, NeweyWest
from streamreg.design.key_table import read_only
from streamreg.errors import OutputError
from streamreg.kernels.batch_memory import float_inputs
from streamreg.kernels.compile import cache_folders
from streamreg.models.by_group import ols_by
from streamreg.models.cross_validation import cross_validate
from streamreg.models.glm import glm
from streamreg.models.many import ols_many
from streamreg.models.ols import ols
from streamreg.models.rolling import Rolling
from streamreg.sources.arrays import table_of
from streamreg.sources.sizes import PARTITION_ROWS
from streamreg.state.accumulator import Accumulator

_ROWS = 2_400


def compile(options: Namespace) -> None:
    folders = fill_cache()
    print(f"All {len(folders)} kernels are in {' and '.join(sorted({*folders.values()}))}.")


def fill_cache() -> dict[str, str]:
    """By kernel, the folder that now holds it."""
    data = _table()
    for scene in _SCENES:
        scene(data)
    folders = cache_folders()
    if missing := [name for name, folder in folders.items() if folder is None]:
        raise OutputError(
            f"{len(missing)} of {len(folders)} kernels are not in the cache, such as {missing[0]}. "
            "Set NUMBA_CACHE_DIR to a folder that can be written."
        )
    return {name: str(folder) for name, folder in folders.items()}


def _table() -> pa.Table:
    rng, row = np.random.default_rng(0), np.arange(_ROWS)
    x, z, noise = rng.normal(size=(3, _ROWS))
    words = [f"level {each}" for each in row % 3]
    table = table_of(
        y=x + z + noise,
        x=x,
        z=z,
        twin=x + 1e-7 * rng.normal(size=_ROWS),
        w=1.0 + row % 4,
        word=words,
        many=row % 300,
        row=row,
        # Each worker links two firms of a chain, which is the slowest panel to converge.
        worker=np.append(row[:-1] // 4, _ROWS),
        firm=(row + 2) // 4,
        level=(row // 4) ** 2.0,
    )
    return table.append_column("coded", table["word"].dictionary_encode())


def _linear(data: pa.Table) -> None:
    fit = ols("y ~ x * word + C(coded):z + bs(z, df=5)", data, weights="w", vcov="HC3")
    fit.predict(data, "prediction", flag_extrapolation=True).to_arrow()
    fit.residuals(columns=["cooks_distance"]).to_arrow()
    ols("y ~ x + twin + C(w):word", data, freq_weights="w")
    ols("y ~ x + C(many)", data, vcov="HC1")
    # Many columns that explain the response well are summed in float64, and then refined.
    wide = np.random.default_rng(0).normal(size=(2 * _ROWS, 42))
    ols("y ~ .", (wide[:, 1:], wide[:, 1:].sum(axis=1) + 1e-3 * wide[:, 0]))
    cross_validate("y ~ x + z", data)


def _errors_and_diagnostics(data: pa.Table) -> None:
    fit = ols("y ~ x + z + word", data)
    lagged = NeweyWest(2), NeweyWest(2, time="row"), DriscollKraay(2, time="many")
    for vcov in (Cluster("many", "word"), *lagged):
        fit.with_vcov(vcov)
    ols_many(["y ~ x", "y ~ x + z"], data, cluster="many")
    ols_many(["y ~ x", "y ~ x + z"], data, vcov="HC1")
    fit.diagnose()


def _effects(data: pa.Table) -> None:
    ols("y ~ x | worker", data, vcov=Cluster("word"))
    ols("y ~ x + level | worker + firm", data)
    ols("y ~ x + z | many[z] + word", data, vcov="HC1")
    ols("y ~ x | worker + firm + word", data, weights="w")
    ols("y ~ x | w + word", data)


def _generalized(data: pa.Table) -> None:
    glm("I(y > 0) ~ x + word | many", data, "binomial")


def _states(data: pa.Table) -> None:
    state = Accumulator("y ~ x | many").update(data)
    (state.discount(0.5) + state).finalize()
    pair = data["x"].to_numpy(), data["y"].to_numpy()
    Accumulator("y ~ x0").update(pair).update(pair).update(pair)


def _matrices(data: pa.Table) -> None:
    """A user's (X, y) is read in place, and each layout of memory is a type of its own."""
    matrices = np.ones((2, 2)), np.ones((2, 2), order="F"), np.ones((2, 4))[:, ::2]
    responses = np.ones(2), np.ones(4)[::2]
    for x, y in product(*([*each, *map(read_only, each)] for each in (matrices, responses))):
        float_inputs(1).point_at_pair(x, y, np.zeros(1, np.int64))


def _sparse_matrices(data: pa.Table) -> None:
    words = sparse.random_array((_ROWS, 20), density=0.05, format="csr", random_state=0)
    rows = {"words": words, "y": data["y"].to_numpy(), "many": data["many"].to_numpy()}
    ols("y ~ words", rows, vcov="HC3").with_vcov(Cluster("many"))
    # The residuals of a nearly perfect fit are computed in double-double.
    ols("y ~ words", rows | {"y": words.sum(axis=1) + 1e-7 * rows["y"]}, vcov="HC1")
    ols("y ~ words | many", rows, vcov="HC3").with_vcov(Cluster("many"))
    ols_by("y ~ words", rows, "many", vcov="HC1").predict(rows).to_arrow()


def _groups(data: pa.Table) -> None:
    ols_by("y ~ x + word", data, "many", vcov="HC3").predict(data, unseen="null").to_arrow()
    ols_by("y ~ x", data, "word", rolling=Rolling(60, "row"), vcov="HC1").tidy()
    Accumulator("y ~ x + word", cluster="many").update(data).discount(0.5).finalize()


def _partitions(data: pa.Table) -> None:
    """Only more rows than one partition holds have sums to merge."""
    data = data.select(["y", "x", "w", "many", "firm"])
    long = pa.concat_tables([data] * (PARTITION_ROWS // _ROWS + 1)).combine_chunks()
    ols("y ~ x | many + w", long, weights="w", vcov=Cluster("firm"))
    ols_by("y ~ x", long, "many")


_SCENES: list[Callable[[pa.Table], None]] = [
    _linear,
    _errors_and_diagnostics,
    _effects,
    _generalized,
    _states,
    _matrices,
    _sparse_matrices,
    _groups,
    _partitions,
]
