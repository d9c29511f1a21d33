import pyarrow.parquet as pq
import pytest

from tests.fits.r_results import DATA


@pytest.fixture(scope="session")
def parts(tmp_path_factory):
    """The data of R's results as files of uneven sizes, with several row groups."""
    folder = tmp_path_factory.mktemp("parts")
    for index, (start, count) in enumerate([(0, 1), (1, 2), (3, 0), (3, 20), (23, 17)]):
        pq.write_table(DATA.slice(start, count), folder / f"{index}.parquet", row_group_size=7)
    return folder
