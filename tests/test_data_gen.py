import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf

from data_gen import WORKLOADS, Linear, Trips, WorkerFirm
from data_gen.spec import BLOCK_ROWS

CLEAN = Linear(rows=BLOCK_ROWS + 5_000)
SMALL = [
    Linear(rows=1_003, gaps=0.1, categories=(4,), panels=(7,)),
    Trips(rows=1_003),
    WorkerFirm(rows=1_003),
]


def errors(spec):
    frame = spec.table().to_pandas()
    slopes = dict(spec.coefficients)
    intercept = slopes.pop("Intercept")
    return (frame.y - intercept - frame[list(slopes)] @ list(slopes.values())).to_numpy()


@pytest.mark.parametrize(
    "spec",
    [
        Linear(rows=20_000),
        Linear(rows=20_000, mean=50, correlation=0.8, gaps=0.3, categories=(3, 12)),
        Linear(rows=20_000, dtype="int32", sorted=True),
        Linear(rows=20_000, dtype="float32", noise=1e-9),
        Linear(rows=5_000, panels=(30, 10)),
        Trips(rows=20_000),
        WorkerFirm(rows=2_000, firm_size=10, movers=0.5),
    ],
)
@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_least_squares_recovers_the_coefficients(spec):
    model, _, effects = spec.formula.partition(" | ")
    dummies = "".join(f" + C({name})" for name in effects.split(" + ") if name)
    fit = smf.ols(model + dummies, spec.table().to_pandas()).fit()
    for name, value in spec.coefficients.items():
        assert abs(fit.params[name] - value) < 4 * fit.bse[name], name


@pytest.mark.parametrize("spec", SMALL)
def test_the_seed_decides_the_rows(spec):
    assert spec.table() == spec.table()
    assert spec.table() != spec.replace(seed=1).table()


@pytest.mark.parametrize("size", [1_000, BLOCK_ROWS, 10**6])
def test_batches_of_any_size_hold_the_same_rows(size):
    batches = list(CLEAN.batches(size))
    assert all(len(batch) == size for batch in batches[:-1])
    assert pa.Table.from_batches(batches) == CLEAN.table()


def test_batches_are_made_on_demand():
    assert len(next(Linear(rows=10**10).batches(10))) == 10


@pytest.mark.parametrize("spec", SMALL)
def test_parquet_files_hold_the_rows_in_the_layout_asked_for(spec, tmp_path):
    folder = spec.write(tmp_path / "data", row_group_size=200, codec="gzip", files=3)
    footers = [pq.read_metadata(part) for part in sorted(folder.iterdir())]
    assert [footer.num_rows for footer in footers] == [335, 334, 334]
    assert [footer.num_row_groups for footer in footers] == [2, 2, 2]
    assert footers[0].row_group(0).column(0).compression == "GZIP"
    assert pq.read_table(folder) == spec.table()


def test_csv_holds_the_same_rows(tmp_path):
    spec = Trips(rows=500)
    assert pyarrow.csv.read_csv(spec.write(tmp_path / "a.csv", row_group_size=99)) == spec.table()


def test_means_and_correlations():
    x = CLEAN.replace(mean=100, correlation=0.6, collinearity=1 - 1e-12).table().to_pandas()
    assert x.x1.mean() == pytest.approx(100, abs=0.02)
    assert x.x0.corr(x.x1) == pytest.approx(0.6, abs=0.01)
    assert (x.x0 - x.x2).var() / 2 == pytest.approx(1e-12, rel=0.05, abs=0)


def test_autocorrelation_carries_across_blocks():
    e = errors(CLEAN.replace(autocorrelation=0.7))
    assert np.corrcoef(e[1:], e[:-1])[0, 1] == pytest.approx(0.7, abs=0.01)
    assert e.std() == pytest.approx(1, abs=0.03)
    assert np.abs(np.diff(errors(CLEAN.replace(autocorrelation=1 - 1e-8)))).max() < 1e-3


def test_heteroscedasticity_and_nonlinearity_follow_x0():
    x0 = CLEAN.table()["x0"].to_numpy()[:BLOCK_ROWS]
    spread = np.log(np.abs(errors(CLEAN.replace(heteroscedasticity=0.5))))[:BLOCK_ROWS]
    bend = errors(CLEAN.replace(nonlinearity=0.3))[:BLOCK_ROWS]
    assert np.polyfit(x0, spread, 1)[0] == pytest.approx(0.5, abs=0.02)
    assert np.polyfit(x0, bend, 2)[0] == pytest.approx(0.3, abs=0.02)


def test_shares_of_outliers_and_gaps():
    assert np.mean(np.abs(errors(CLEAN.replace(outliers=0.01))) > 20) == pytest.approx(0.01, 0.15)
    assert np.isnan(errors(CLEAN.replace(gaps=0.3))).mean() == pytest.approx(0.3, 0.03)


def test_trips_look_like_trips():
    trips = Trips(rows=50_000).table().to_pandas()
    assert " ".join(trips) == "fare dist mins pax pay zone hour driver day"
    assert (trips[["fare", "dist", "mins"]] > 0).all().all()
    assert trips.pax.isna().mean() == pytest.approx(0.02, 0.15)
    assert trips[["pay", "zone", "hour", "day"]].nunique().tolist() == [5, 260, 24, 1_000]


def test_few_workers_move():
    panel = WorkerFirm(rows=100_000).table().to_pandas().groupby("worker")
    assert (panel.size() == 10).all()
    assert (panel.firm.nunique() > 1).mean() == pytest.approx(0.03, 0.2)


@pytest.mark.parametrize("name", WORKLOADS)
def test_command_writes_each_workload(name, tmp_path):
    path = tmp_path / "new" / "data.parquet"
    command = [sys.executable, "-m", "data_gen", name, path, "--rows", "50"]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True, capture_output=True)
    assert pq.read_table(path) == WORKLOADS[name].replace(rows=50).table()
