import itertools
import sys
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


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Some points are in finalisers.
def test_a_map_ends_wherever_it_is_interrupted():
    """Python acts on a signal as a function starts and as a C call returns. This tries each such point in turn."""
    outcomes = []

    def interrupt_at(point):
        points = itertools.count()

        def hook(frame, event, argument):
            if event in ("call", "c_return") and next(points) == point:
                raise KeyboardInterrupt

        runner = Runner(jobs=2)
        sys.setprofile(hook)
        try:
            results = runner.map(abs, [-1, -2, -3])
            sys.setprofile(None)
            outcomes.append(results)
        except BaseException as interruption:
            outcomes.append(interruption)

    for point in itertools.count():
        (caller := threading.Thread(target=interrupt_at, args=[point], daemon=True)).start()
        caller.join(10)
        assert not caller.is_alive()
        if outcomes[-1] == [1, 2, 3]:
            break
    assert len(outcomes) > 20
