import logging
import os
from pathlib import Path

import pytest
from hypothesis import settings

# Tests run in several processes, and thread pools that fight over the cores are many times slower than one thread.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def need():
    """Call `need(condition, why)` to skip when something is missing. In CI that is a failure instead."""

    def check(condition, why):
        if not condition:
            (pytest.fail if os.environ.get("MEDVLM_REQUIRE_ALL") else pytest.skip)(why)

    return check


@pytest.fixture(scope="session")
def reference_data(need):
    folder = os.environ.get("MEDVLM_TEST_DATA")
    need(folder, "MEDVLM_TEST_DATA does not name the reference data folder")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def measurer():
    from medvlm_num import Measurer

    return Measurer(device="cpu")


@pytest.fixture(autouse=True)
def _own_log_handlers():
    """A bundle's handler would outlive the test whose standard error it writes to."""
    handlers = logging.root.handlers[:]
    yield
    logging.root.handlers = handlers
