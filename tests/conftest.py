import gc
import os

import pytest
import torch

# With torch loaded, a full collection is slow, and the default threshold starts dozens of them.
gc.set_threshold(100_000)
# Triton reads this when it is imported, which transformers may cause.
os.environ.setdefault("TRITON_INTERPRET", str(int(not torch.cuda.is_available())))


@pytest.fixture(autouse=True)
def specbranch_home(tmp_path, monkeypatch):
    """Every test gets an empty data folder, and none touches the user's."""
    monkeypatch.setenv("SPECBRANCH_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session", autouse=True)
def session_home(tmp_path_factory):
    """The same for fixtures that outlive a test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPECBRANCH_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    from tests.tiny_models import TinyModels

    return TinyModels(tmp_path_factory.mktemp("models"))
