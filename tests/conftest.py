import logging
import os
import subprocess
import sys
from pathlib import Path

import absl.logging
import pytest
from hypothesis import settings

# Tests run in several processes, and thread pools that fight over the cores are many times slower than one thread.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


# A bundle's logging.conf closes every handler, and absl's, which rouge-score brings, would then close pytest's stream.
absl.logging.get_absl_handler().python_handler.stream = sys.__stderr__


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


@pytest.fixture(scope="session")
def released(need, tmp_path_factory):
    """The model of release 0.1, from the repository's history."""
    from medvlm_num import Measurer

    folder = tmp_path_factory.mktemp("released")
    (folder / "models").mkdir()
    for name in ("model.json", "model.pt"):
        shown = subprocess.run(
            ["git", "show", f"8dcc849:medvlm_num/bundles/ct_measurement/models/{name}"],
            capture_output=True,
            cwd=Path(__file__).parent,
        )
        need(shown.returncode == 0, "this is not a checkout with the project's history")
        (folder / "models" / name).write_bytes(shown.stdout)
    return Measurer(folder, device="cpu")


@pytest.fixture(autouse=True)
def _own_log_handlers():
    """A bundle's handler would outlive the test whose standard error it writes to."""
    handlers = logging.root.handlers[:]
    yield
    logging.root.handlers = handlers
