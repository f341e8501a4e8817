import logging
import sys

import pytest


@pytest.fixture(scope="package")
def airflow_imported(tmp_path_factory):
    """Importing Airflow fixes its home and takes over logging, which other tests must get back."""
    handlers, level, excepthook = logging.root.handlers[:], logging.root.level, sys.excepthook
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AIRFLOW_HOME", str(tmp_path_factory.mktemp("airflow")))
        import airflow  # noqa: F401

        yield
    logging.root.handlers[:], sys.excepthook = handlers, excepthook
    logging.root.setLevel(level)
    logging.captureWarnings(False)


@pytest.fixture
def configure(airflow_imported, tmp_path, monkeypatch):
    """Writes the cdclog.toml of the test's own working folder."""
    monkeypatch.chdir(tmp_path)
    return (tmp_path / "cdclog.toml").write_text
