from threading import Event

from specbranch.sim.support import threads


def test_results_keep_the_order_of_the_items_whichever_ends_first(monkeypatch):
    monkeypatch.setattr(threads.os, "cpu_count", lambda: 2)
    second_ended = Event()

    def work(item):
        if item == "second":
            second_ended.set()
        return item, second_ended.wait(60)

    assert threads.side_by_side(work, ["first", "second"]) == [("first", True), ("second", True)]
