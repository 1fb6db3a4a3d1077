"""The runtime's threads."""

import threading

from nodeyard.runtime.thread_pool import ThreadPool
from tests.support.processes import PATIENCE


def test_no_task_waits_for_another_and_idle_threads_are_used_again():
    workers, threads = ThreadPool(), set()
    for _ in range(50):
        all_began, done = threading.Barrier(9, timeout=PATIENCE), threading.Semaphore(0)

        def task(all_began=all_began, done=done):
            threads.add(threading.current_thread())
            all_began.wait()
            done.release()

        for _ in range(8):
            workers.start(task)
        all_began.wait()
        assert all(done.acquire(timeout=PATIENCE) for _ in range(8))
    assert len(threads) < 100
