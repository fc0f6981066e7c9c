import pytest

from specbranch.sim.methods.lookup import FILES_VARIABLE
from tests.release.manual import write_users_files


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The reader's working folder."""
    (folder := tmp_path / "work").mkdir()
    write_users_files(folder)
    monkeypatch.chdir(folder)
    monkeypatch.delenv(FILES_VARIABLE, raising=False)
    return folder
