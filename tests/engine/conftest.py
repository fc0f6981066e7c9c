import pytest

from specbranch.engine.decoding import round_loop
from specbranch.engine.workers.draft import Fork


@pytest.fixture
def forks(monkeypatch):
    """Each round's lane heads, and the workers that had been given work when its barrier was reached."""
    finish, seen = round_loop.finish, []

    def finish_and_watch(*calls):
        working = {call.worker.name for call in calls if call and call.worker and call.worker.busy}
        finish(*calls)
        results = [one for call in calls if call and isinstance(call.value, list) for one in call.value]
        seen.extend((one.heads, working) for one in results if isinstance(one, Fork))

    monkeypatch.setattr(round_loop, "finish", finish_and_watch)
    return seen
