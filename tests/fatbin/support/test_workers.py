import threading
import time

import pytest

from fatbin.support.workers import Workers

pytestmark = pytest.mark.pure


def test_each_call_gives_its_own_result_or_error():
    with Workers(3) as workers:
        good, bad = workers.submit(int, "7"), workers.submit(int, "seven")
        with pytest.raises(ValueError, match="seven"):
            bad.result()
        assert good.result() == 7
        assert workers.submit(ValueError, "returned, not raised").result().args == ("returned, not raised",)


def test_leaving_waits_for_the_running_call_and_drops_the_rest():
    begun, finished = threading.Event(), []

    def work(item):
        begun.set()
        time.sleep(0.2)
        finished.append(item)

    with Workers(1) as workers:
        for item in range(100):
            workers.submit(work, item)
        begun.wait()
    assert 0 < len(finished) < 100
