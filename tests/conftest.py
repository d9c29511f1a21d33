import os
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.support.r_results import DATA


@pytest.fixture(scope="session")
def reference():
    """The folder of public reference data."""
    folder = os.environ.get("STREAMREG_REFERENCE")
    if not folder or not Path(folder).is_dir():
        pytest.skip("STREAMREG_REFERENCE does not name a folder of reference data")
    return Path(folder)


@pytest.fixture(scope="session")
def parts(tmp_path_factory):
    """The data of R's results as files of uneven sizes, with several row groups."""
    folder = tmp_path_factory.mktemp("parts")
    for index, (start, count) in enumerate([(0, 1), (1, 2), (3, 0), (3, 20), (23, 17)]):
        pq.write_table(DATA.slice(start, count), folder / f"{index}.parquet", row_group_size=7)
    return folder
