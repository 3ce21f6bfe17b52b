import pytest

from tests.pipelines.view.clinic import serving, write_patient


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_patient(tmp_path_factory.mktemp("scans"))


@pytest.fixture
def server(root, tmp_path):
    with serving(root, tmp_path / "out") as server:
        yield server


@pytest.fixture
def store_only(monkeypatch):
    """Spares a test that reads only the store the process that writes the files."""
    monkeypatch.setattr("pipelines.view.exporter.Exporter.flush", lambda _: None)
