import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference():
    """The folder of public reference data."""
    folder = os.environ.get("STREAMREG_REFERENCE")
    if not folder or not Path(folder).is_dir():
        pytest.skip("STREAMREG_REFERENCE does not name a folder of reference data")
    return Path(folder)
