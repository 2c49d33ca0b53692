import itertools
import sys
import threading
import time
from contextlib import suppress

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


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Some points are in finalisers.
def test_a_map_ends_wherever_it_is_interrupted():
    """Python acts on a signal as a function starts and as a C call returns. This tries each such point in turn."""
    outcomes = []

    def interrupt_at(point):
        points, fired = itertools.count(), []

        def hook(frame, event, argument):
            if event in ("call", "c_return") and next(points) == point:
                fired.append(point)
                raise KeyboardInterrupt

        runner, results = Runner(jobs=2), None
        with suppress(KeyboardInterrupt, RuntimeError):  # Thread.start may turn the first into the second.
            sys.setprofile(hook)
            results = runner.map(abs, [-1, -2, -3])
            sys.setprofile(None)
        outcomes.append((fired, results))

    for point in itertools.count():
        (caller := threading.Thread(target=interrupt_at, args=[point], daemon=True)).start()
        caller.join(10)
        fired, results = outcomes[point]  # There is none if the map has hung.
        if not fired:
            break
    assert results == [1, 2, 3]
    assert point > 20
