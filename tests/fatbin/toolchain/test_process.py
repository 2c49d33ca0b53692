import threading
import time

import pytest

from fatbin.toolchain.process import Runner

pytestmark = pytest.mark.pure


def test_a_failure_ends_the_map_while_other_work_still_waits():
    runner, both_started, raised = Runner(jobs=2), threading.Barrier(2), []

    def work(item):
        both_started.wait(10)
        if item == 0:
            raise ValueError(item)
        while not runner.cancelled:  # This one succeeds, and only then finds that the rest is called off.
            time.sleep(0.001)

    def call():
        try:
            runner.map(work, range(5))
        except ValueError as error:
            raised.append(error.args)

    (caller := threading.Thread(target=call, daemon=True)).start()
    caller.join(10)
    assert raised == [(0,)]
