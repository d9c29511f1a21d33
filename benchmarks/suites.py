"""Every case, with its targets."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import data_gen
from benchmarks import glm_cases, rivals
from benchmarks.case import Case, Data, Entry
from benchmarks.contenders import ours, spark, syncing, tables, vectors, windows
from benchmarks.job import Timed
from benchmarks.rivals import DUCKDB, FLOOR, PLAIN, POLARS, POLARS_DS, STATSMODELS, TUNED
from benchmarks.targets import (
    US,
    Target,
    either,
    faster,
    growth,
    memory,
    memory_within,
    seconds,
    time_within,
)

MEMORY_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
FLAT = 1.15  # The allowance for noise in "flat" memory and "linear" time.

DENSE, WIDE, TRIPS = Data(data_gen.DENSE), Data(data_gen.WIDE), Data(data_gen.TRIPS)
MEDIUM = DENSE.but(rows=5_000_000, row_group_size=500_000)
BY_30 = DENSE.but(predictors=30, rows=5_000_000, row_group_size=500_000, panels=(5_000,))
TEN = MEDIUM.but(predictors=10, panels=(20_000, 50))
SMALL = DENSE.but(rows=10_000)
CSV = replace(DENSE.but(rows=10_000_000), suffix=".csv")
FILES_1K = replace(DENSE.but(rows=100_000), files=1_000)
FILES_10K = replace(DENSE.but(rows=1_000_000), files=10_000)
# A row of dense takes 88 bytes, so this is a quarter more than memory.
BEYOND_MEMORY = replace(DENSE, copies=round(MEMORY_BYTES * 1.25 / 88 / DENSE.spec.rows))

CORRELATED: dict[str, Any] = {"correlation": 0.5, "mean": 100.0}
COLLINEAR: dict[str, Any] = {"collinearity": 1 - 1e-12}
MANY_KINDS: list[tuple[str, str, dict[str, Any]]] = [
    ("", "", {}),
    ("-HC1", "", {"vcov": "HC1"}),
    ("-clustered", "", {"cluster": "id0"}),
    ("-one-effect", " | id0", {"cluster": "id0"}),
    ("-two-effects", " | id0 + id1", {"cluster": "id0"}),
]
PEERS = [TUNED, POLARS, POLARS_DS, DUCKDB, PLAIN, STATSMODELS]
PANEL_PEERS = [rivals.FIXEST, rivals.PYFIXEST, rivals.HDFE_STREAM]


def us(
    label: str = "",
    contender: Callable[..., Timed] = ours.ols,
    data: Data | None = None,
    formula: str | None = None,
    **options: Any,
) -> Entry:
    return Entry(f"{US} {label}".strip(), contender, options, data=data, formula=formula)


def beats(times: float, peers: Sequence[Entry], who: str = US) -> Target:
    return faster(times, *(peer.name for peer in peers), who=who)


def dense(name: str, data: Data) -> Case:
    return Case(name, data, [us(), FLOOR, *PEERS], [beats(2.2, PEERS), memory(400)])


def wide(name: str, data: Data) -> Case:
    # Polars and DuckDB stay out: they would need a query of 5,000 sums.
    libraries = [POLARS_DS, PLAIN]
    near_limit = time_within(1.15, FLOOR.name, plus=rivals.FMA_LIMIT.name)
    targets = [beats(3, libraries), either(beats(1.5, [TUNED]), near_limit), memory(600)]
    return Case(name, data, [us(), FLOOR, rivals.FMA_LIMIT, TUNED, *libraries], targets)


def narrow(count: int) -> list[Case]:
    data = DENSE.but(predictors=count, rows=12_000_000, weighted=True)
    gapped, formula = data.but(gaps=0.02), data.spec.formula
    targets = [beats(1, [POLARS]), time_within(1.2, FLOOR.name)]

    def from_file(name: str, data: Data, **options: str) -> Case:
        floor = FLOOR.using(weights=options.get("weights"))
        entries = [us(**options), floor, POLARS.using(**options)]  # type: ignore[arg-type]
        return Case(f"narrow-{count}-{name}", data, entries, targets, formula)

    def from_memory(name: str, data: Data) -> Case:
        entries = [us(form="arrow", threads=1), rivals.FUSED]
        limit = time_within(1.5, rivals.FUSED.name)
        return Case(f"narrow-{count}-{name}-in-memory", data, entries, [limit], formula)

    return [
        from_file("plain", data),
        from_file("nulls", gapped),
        from_file("weights", data, weights="w"),
        from_file("where", data, where="x0 > -1"),
        from_memory("plain", data),
        from_memory("nulls", gapped),
    ]


def two_effects(name: str, data: Data) -> Case:
    entries = [entry.using(cluster="driver") for entry in (us(), *PANEL_PEERS)]
    targets = [beats(10, PANEL_PEERS), memory(700)]
    return Case(name, data, entries, targets, f"{TRIPS.formula} | driver + day", tolerance=1e-5)


def few_clusters() -> Case:
    data, draws = MEDIUM.but(panels=(50,)), us("wild bootstrap", ours.wild_bootstrap, cluster="id0")
    after = replace(draws, name=f"{draws.name}, after the pass").using(from_state=True)
    entries = [us(cluster="id0"), draws, after, us("margins", ours.margins)]
    formula = data.but(panels=()).spec.formula
    return Case("few-clusters", data, entries, [seconds(1, after.name)], formula)


def by_group(name: str, data: Data, by: str, formula: str) -> Case:
    entries = [us("", ours.ols_by, by=by), rivals.POLARS_DS_BY.using(by=by)]
    targets = [beats(3, [POLARS_DS]), memory_within(0.25, POLARS_DS.name)]
    return Case(name, data, entries, targets, formula)


def rolling() -> Case:
    """The rivals give coefficients alone, where `tidy` has errors, tests and R² too."""
    peers = [
        Entry("polars-ds", windows.polars_ds),
        Entry("polars-ols", windows.polars_ols),
        Entry("statsmodels", windows.statsmodels, slow=True),
    ]
    own = [us(table, windows.ours, table=table) for table in ("tidy", "write")]
    entries = [us("", windows.ours, table="coefficients"), *own, *peers]
    targets = [beats(2, peers), memory(600, f"{US} write")]
    return Case("rolling", Data(data_gen.RETURNS), [e.using(window=60) for e in entries], targets)


def flat_memory(name: str, data: Data, mb: int, copied: bool = False) -> Case:
    rows = data.spec.rows
    more = us("10x rows", data=replace(data, copies=10) if copied else data.but(rows=10 * rows))
    one_group = us("one row group", data=data.but(row_group_size=rows))
    targets = [memory(mb, entry.name) for entry in (more, one_group)]
    targets += [memory_within(FLAT, US, entry.name) for entry in (more, one_group)]
    targets.append(time_within(10 * FLAT, US, more.name))
    return Case(name, data, [us(), more, one_group], targets)


def on_many_threads(name: str, data: Data, formula: str | None = None, **options: Any) -> Case:
    entries = [us(threads=64, **options)]
    return Case(f"{name}-64-threads", data, entries, [memory(1_500)], formula)


def costs(name: str, data: Data, limits: Sequence[tuple[Entry, float]], mb: int) -> Case:
    """Further work of ours, each at most some multiple of the plain fit's time."""
    targets = [time_within(limit, US, entry.name) for entry, limit in limits]
    targets += [memory(mb, entry.name) for entry, _ in limits]
    return Case(name, data, [us(), *(entry for entry, _ in limits)], targets)


def many_models(name: str, data: Data, effects: str = "", **options: Any) -> Case:
    """Ten nested models against the largest alone."""
    formula = data.but(panels=()).spec.formula + effects
    entries = [us(**options), us("ten models", ours.ols_many, **options)]
    return Case(name, data, entries, [time_within(2, US, entries[1].name)], formula)


def small_batches(form: str) -> Case:
    entries = [us("", ours.update), rivals.NUMPY_UPDATE, rivals.SCIKIT_LEARN_SGD, rivals.RIVER]
    entries = [entry.using(form=form, size=100) for entry in entries]
    if form == "pandas":
        entries.append(rivals.NUMPY_BY_NAME.using(form="pandas columns", size=100))
    data = DENSE.but(rows=100_000)
    return Case(f"batches-{form}", data, entries, [beats(1, entries[1:])], per_rows=100)


def one_row() -> Case:
    """Each model against scikit-learn's plain one, which needs no encoding of its row."""
    data, peer = SMALL.but(categories=(20,), panels=(100,)), rivals.SCIKIT_LEARN_ROWS
    formulas = {
        "categories": "y ~ x0 + x1 + C(g0)",
        "transformed": "y ~ log(abs(x0)) + poly(x1, 2) + scale(x2) + x3 * C(g0)",
        "spline": "y ~ bs(x0, df=5) + x1",
        "two effects": "y ~ x0 + x1 | id0 + g0",
    }
    entries = [us("", ours.predict_rows)] + [
        us(label, ours.predict_rows, data, formula) for label, formula in formulas.items()
    ]
    targets = [beats(1, [peer], entry.name) for entry in entries]
    return Case("one-row", SMALL, [*entries, peer], targets, per_rows=1)


def linear_in_files(name: str, contender: Callable[..., Timed], **options: Any) -> Case:
    """The time for each file of 100 rows, which is also the cost of one task or state."""
    more = us("10x files", contender, FILES_10K, **options)
    entries = [us("", contender, **options), more]
    return Case(name, FILES_1K, entries, [time_within(FLAT, US, more.name)], per_rows=100)


def in_memory(form: str) -> Case:
    polars_ds = POLARS_DS.using(in_memory=True)
    targets = [beats(2, [polars_ds]), beats(10, [rivals.SCIKIT_LEARN]), growth(400)]
    return Case(f"in-{form}", DENSE, [us(form=form), polars_ds, rivals.SCIKIT_LEARN], targets)


def as_tables(files: int) -> Case:
    entries = [us(), us("Delta", tables.delta), us("Iceberg", tables.iceberg)]
    targets = [time_within(1.2, US, entry.name) for entry in entries[1:]]
    return Case(f"tables-{files}", replace(DENSE, files=files), entries, targets)


def as_vectors() -> list[Case]:
    data = DENSE.but(predictors=384, rows=500_000, row_group_size=50_000, dtype="float32")
    lists = [us(), us("list", vectors.list_column), us("in memory", form="arrow")]
    lists.append(us("list in memory", vectors.list_column, in_memory=True))
    limits = [time_within(FLAT, lists[i].name, lists[i + 1].name) for i in (0, 2)]
    own = us("", vectors.sparse_ols, rows=2_000_000)
    scipy = Entry("SciPy", vectors.sparse_products, own.options)
    return [
        Case("list-384", data, lists, limits),
        Case("sparse-1000", SMALL.but(predictors=1_000), [own, scipy], [beats(1, [scipy])]),
    ]


def on_spark(name: str, data: Data, **options: str) -> Case:
    mllib = Entry("MLlib", spark.mllib, options)
    return Case(
        name, data, [us("", spark.ours, **options), mllib], [beats(2, [mllib])], tolerance=1e-5
    )


def shape(name: str, data: Data, peers: Sequence[Entry] = PEERS[:4]) -> Case:
    return Case(name, data, [us(), us("command", ours.command), FLOOR, *peers], [beats(1, peers)])


def predictors(count: int, rows: int) -> Case:
    data = DENSE.but(predictors=count, rows=rows, row_group_size=rows // 10)
    return shape(f"predictors-{count}", data, PEERS[:4] if count <= 30 else [TUNED, POLARS_DS])


def small_fit(name: str, rows: int, formula: str, **options: Any) -> Case:
    peer = rivals.STATSMODELS_FORMULA.using(**options)
    data = SMALL.but(rows=rows, categories=(5,))
    entries = [us(form="pandas", **options), us("from Parquet", **options), peer]
    return Case(f"{name}-{rows}", data, entries, [beats(2, [peer])], formula)


def features(rows: int) -> list[Case]:
    """Each feature beside its fastest rival, or else the plain fit, on data unlike the rest."""
    data = DENSE.but(rows=rows, predictors=15, row_group_size=122_880, gaps=0.1, codec="lz4")
    data = data.but(categories=(2, 2 + rows // 10_000), panels=(5 + rows // 400, 4))
    plain = "y ~ " + " + ".join(f"x{j}" for j in range(15))

    def against(name: str, own: Entry, peer: Entry, terms: str = "", **options: Any) -> Case:
        entries = [
            entry.using(**options)
            for entry in (own, replace(peer, slow=peer.slow and rows > 10_000))
        ]
        return Case(
            f"{name}-{rows}", data, entries, [beats(1, [peer])], plain + terms, tolerance=1e-5
        )

    # Answers are compared where formulas are spelled alike, and these two have others.
    python = [
        us("where", where="x0 > -1", formula=f"{plain} + 1"),
        us("weights", weights="id1", formula=f"{plain} + 1 + 1"),
        us("spline", formula=f"{plain} - x0 + bs(x0, df=6)"),
        us("instruments", formula=f"{plain} - x0 - x1 | x0 ~ x1"),
        us("clusters", cluster="id0"),
        us("predict", ours.predict),
        us("diagnose", ours.diagnose),
        us("update", ours.update_by_file),
    ]
    commands = [
        us("", ours.command),
        rivals.IMPORT_FLOOR,
        us("categories", ours.command, formula=f"{plain} + C(g0) + C(g1)"),
        us("effects", ours.command, formula=f"{plain} | id0 + id1"),
        us("--vcov", ours.command, flags=["--vcov", "HC3"]),
        us("--cluster", ours.command, flags=["--cluster", "id0"]),
        us("--by", ours.command, flags=["--by", "g1"]),
        us("--residuals", ours.command, flags=["--residuals", "{}/residuals.parquet"]),
        us("--report", ours.command, flags=["--report", "{}/report.html"]),
        us("update", ours.command_with_state, arguments=["update"], fresh=True),
        us("predict", ours.command_with_state, arguments=["predict", "-o", "{}/fitted.parquet"]),
        us("diagnose", ours.command_with_state, arguments=["diagnose"]),
        us("CSV", ours.command, replace(data, suffix=".csv")),
    ]
    startup = [time_within(1.6, FLOOR.name)] if rows <= 10_000 else []
    return [
        against("plain", us(), POLARS_DS),
        against("robust", us(), rivals.POLARS_DS_ROBUST, vcov="HC1"),
        against("categories", us(), rivals.GLUM, " + C(g0) + C(g1)"),
        against("effects", us(), rivals.FIXEST, " | id0 + id1"),
        against("by", us("", ours.ols_by), rivals.POLARS_DS_BY, by="g1"),
        against("lasso", us("", ours.cross_validate), rivals.LASSO_CV),
        against("write", us("", ours.write_residuals), rivals.POLARS_SINK),
        Case(f"python-{rows}", data, [us(), FLOOR, *python], formula=plain),
        Case(f"command-{rows}", data, commands, startup, plain),
    ]


SUITES: dict[str, list[Case]] = {
    "headline": [
        dense("dense", DENSE),
        wide("wide", WIDE),
        Case(
            "trips",
            TRIPS,
            [us(), FLOOR, *PEERS],
            [beats(1, PEERS), time_within(1.2, FLOOR.name), memory(400)],
        ),
    ],
    "narrow": [case for count in (1, 3, 6) for case in narrow(count)],
    "memory": [
        flat_memory("dense-memory", DENSE, 400),
        flat_memory("wide-memory", WIDE, 600, copied=True),
        flat_memory("trips-memory", TRIPS, 400),
    ],
    "many-threads": [
        on_many_threads("dense", DENSE.but(row_group_size=1 << 18)),
        on_many_threads("wide", WIDE),
        on_many_threads(
            "predictors-2000", DENSE.but(predictors=2_000, rows=50_000, row_group_size=5_000)
        ),
        on_many_threads(
            "levels-2000", DENSE.but(row_group_size=1 << 18, predictors=3, categories=(2_000,))
        ),
        on_many_threads("effects", TRIPS, f"{TRIPS.formula} | driver + day", cluster="driver"),
    ],
    "larger-than-memory": [
        Case(
            "from-disk",
            BEYOND_MEMORY,
            [us(), us("residuals", ours.stream_residuals), rivals.DISK_FLOOR],
            [memory(400), memory(400, f"{US} residuals")],
            cold=True,
        )
    ],
    "accuracy-cost": [
        dense("dense-correlated", DENSE.but(**CORRELATED)),
        wide("wide-correlated", WIDE.but(**CORRELATED)),
        costs("dense-exact", DENSE, [(us("collinear", data=DENSE.but(**COLLINEAR)), 2.5)], 400),
        costs("wide-exact", WIDE, [(us("collinear", data=WIDE.but(**COLLINEAR)), 4)], 600),
        Case("finalize-1000", SMALL.but(predictors=999), [us("", ours.finalize)], [seconds(1)]),
    ],
    "models": [
        Case(
            "categories",
            TRIPS,
            [us(), us("numeric", formula=TRIPS.formula), FLOOR, rivals.GLUM],
            [time_within(3, f"{US} numeric"), beats(10, [rivals.GLUM]), memory(400)],
            TRIPS.formula + " + C(pay) + C(hour) + C(zone)",
        ),
        costs(
            "logs", TRIPS, [(us("logs", formula="fare ~ log(dist) + log(mins) + pax"), 1.6)], 400
        ),
    ],
    "second-pass": [
        costs(
            "further-passes",
            DENSE,
            [
                (us("residuals", ours.stream_residuals), 1.5),
                (us("HC1", ours.with_vcov, vcov="HC1"), 1.5),
                (us("HC3", ours.with_vcov, vcov="HC3"), 2),
                (us("diagnose", ours.diagnose), 3),
            ],
            400,
        ),
        Case(
            "write-residuals",
            DENSE,
            [us("", ours.write_residuals), rivals.POLARS_SINK],
            [beats(1, [rivals.POLARS_SINK]), memory(400)],
        ),
    ],
    "updates": [
        *map(small_batches, ["arrow", "pandas", "numpy"]),
        Case("finalize-10", SMALL, [us("", ours.finalize)], [seconds(0.001)]),
        Case(
            "workers",
            DENSE,
            [us(threads=2), us("1 thread", threads=1), us("on Dask", ours.on_dask, workers=2)],
            [faster(1.85, f"{US} 1 thread"), time_within(1.3, US, f"{US} on Dask")],
        ),
        linear_in_files("many-files", ours.ols),
        linear_in_files("many-files-on-dask", ours.on_dask, workers=2),
        linear_in_files("many-states", ours.merge),
    ],
    "inputs": [
        Case(
            "csv",
            CSV,
            [us(), us("0.1x rows", data=CSV.but(rows=1_000_000)), rivals.CSV_FLOOR, POLARS, DUCKDB],
            [time_within(1.15, FLOOR.name), memory_within(FLAT, f"{US} 0.1x rows")],
        ),
        *map(in_memory, ["arrow", "polars", "numpy"]),
    ],
    "glm": glm_cases.CASES,
    "sync": [
        Case(
            "one-of-365",
            replace(DENSE, files=365),
            [
                us(),
                us("sync", syncing.rewritten),
                us("load, sync and save", syncing.rewritten, from_file=True),
                us("sync with no change", syncing.rewritten, changes=False),
                us("first sync", syncing.first),
            ],
            [time_within(0.05, US, f"{US} sync")],
        )
    ],
    "tables": [as_tables(20), as_tables(365)],
    "vectors": as_vectors(),
    "spark": [
        on_spark("spark-dense", DENSE),
        on_spark("spark-logit", glm_cases.LOGIT, family="binomial"),
    ],
    "panels": [
        two_effects("driver-day", TRIPS),
        two_effects("scattered-ids", TRIPS.but(scattered=True)),
        Case(
            "worker-firm",
            Data(data_gen.WORKER_FIRM),
            [us(), *PANEL_PEERS],
            [beats(1, PANEL_PEERS)],
            tolerance=1e-5,
        ),
        by_group("by-driver", TRIPS, "driver", TRIPS.formula),
        rolling(),
        few_clusters(),
        by_group("by-30", BY_30, "id0", BY_30.but(panels=()).spec.formula),
    ],
    "shapes": [
        predictors(30, 2_000_000),
        predictors(300, 200_000),
        predictors(2_000, 50_000),
        shape("float32", MEDIUM.but(dtype="float32")),
        shape("integers", MEDIUM.but(dtype="int32")),
        shape("nulls", MEDIUM.but(gaps=0.3)),
        shape("sorted", MEDIUM.but(sorted=True)),
        *(
            shape(f"codec-{codec}", MEDIUM.but(codec=codec))
            for codec in ["none", "snappy", "lz4", "zstd", "gzip", "brotli"]
        ),
        shape("one-row-group", MEDIUM.but(row_group_size=MEDIUM.spec.rows)),
        shape("tiny-row-groups", MEDIUM.but(row_group_size=1_000)),
        shape("tiny-files", replace(MEDIUM, files=5_000)),
        linear_in_files("long-history", ours.update_by_file),
    ],
    "features": [case for rows in (100, 10_000, 4_000_000) for case in features(rows)],
    "many-models": [
        many_models(f"many{name}{kind}", data, effects, **options)
        for name, data in [
            ("", TEN),
            ("-gaps", TEN.but(gaps=0.02)),
            ("-short-panels", TEN.but(panels=(250_000, 20))),
            ("-short-panels-gaps", TEN.but(panels=(250_000, 20), gaps=0.02)),
        ]
        for kind, effects, options in MANY_KINDS
    ],
    "serving": [one_row(), costs("score", DENSE, [(us("score", ours.score), 1.5)], 400)],
    "startup": [
        *(small_fit("small", rows, "y ~ x0 + x1 + x2") for rows in (100, 10_000)),
        *(small_fit("small-categories", rows, "y ~ x0 + C(g0)") for rows in (100, 10_000)),
        *(small_fit("small-robust", rows, "y ~ x0 + x1", vcov="HC1") for rows in (100, 10_000)),
        Case(
            "no-work",
            SMALL,
            [
                us("--help", ours.python, arguments=["-m", "streamreg", "--help"]),
                us("import", ours.python, arguments=["-c", "import streamreg"]),
                rivals.IMPORT_FLOOR,
            ],
        ),
        Case("first-run", SMALL, [us("", ours.command, first_run=True)], [seconds(15)]),
    ],
}

ON_REQUEST = ["larger-than-memory"]
