"""Spreads points over local processes or a Dask cluster. Either survives the death of a worker."""

import gc
import logging
import math
import multiprocessing
import os
import queue
import signal
import threading
import time
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from typing import Any, Protocol

from gridbeat.errors import GridbeatError, InputError, ToolError
from gridbeat.studies.evaluate import Figures, evaluate
from gridbeat.studies.plan import Point, Subject
from gridbeat.studies.shipping import evaluate_packed, packed
from gridbeat.studies.version import this_version

Finished = Iterator[tuple[Point, Figures]]

DEATHS = 3
DIED = "the worker died each time that it tried this point, perhaps for want of memory"
CONNECT_SECONDS = 10
WORKER_SECONDS = 60
POLL_SECONDS = 1

log = logging.getLogger("gridbeat")


class Workers(Protocol):
    """They start when there is first a point to run, and stay until closed."""

    def run(self, points: Sequence[Point]) -> Finished: ...

    def close(self) -> None: ...


def workers_for(jobs: int | None, scheduler: str | None) -> Workers:
    if jobs is not None and (scheduler or jobs < 1):
        raise InputError("--jobs is a number of local processes, above zero; leave it out with --scheduler")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return Cluster(scheduler) if scheduler else Processes(jobs or cores)


def _died() -> Figures:
    return {"error": DIED, "version": this_version()}


class Processes:
    """One pool for each worker, since a death breaks a whole pool and would leave the point to blame unknown."""

    def __init__(self, jobs: int) -> None:
        self._jobs = jobs
        self._idle: list[ProcessPoolExecutor] = []
        self._running: dict[Future[Figures], tuple[ProcessPoolExecutor, Point, int]] = {}

    def run(self, points: Sequence[Point]) -> Finished:
        idle, running, waiting = self._idle, self._running, deque((point, 0) for point in points)
        fresh = [_pool() for _ in range(min(self._jobs, len(points)) - len(idle))]
        idle += fresh
        _require_started(fresh)
        while waiting or running:
            while idle and waiting:
                pool, (point, deaths) = idle.pop(), waiting.popleft()
                try:
                    running[pool.submit(evaluate, point)] = pool, point, deaths
                except BrokenProcessPool:
                    waiting.appendleft((point, deaths))
                    idle.append(_pool())
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                pool, point, deaths = running.pop(future)
                idle.append(pool)
                if not isinstance(future.exception(), BrokenProcessPool):
                    yield point, future.result()
                elif deaths + 1 < DEATHS:
                    waiting.appendleft((point, deaths + 1))
                else:
                    yield point, _died()

    def close(self) -> None:
        for pool in [*self._idle, *(pool for pool, _, _ in self._running.values())]:
            pool.shutdown(wait=False, cancel_futures=True)


def _pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_worker)


def _require_started(pools: list[ProcessPoolExecutor]) -> None:
    probes = [pool.submit(os.getpid) for pool in pools]
    if probes and all(probe.exception() for probe in probes) and _pool().submit(os.getpid).exception():
        raise ToolError('no worker process would start; in a script, call sweep under `if __name__ == "__main__":`')


def _start_worker() -> None:
    def follow_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker at once, and without a traceback
    gc.set_threshold(100_000)  # compiling makes many small objects; this saves a fifth of its time
    threading.Thread(target=follow_parent, daemon=True).start()


class Cluster:
    def __init__(self, address: str) -> None:
        self._address = address
        self._client: Any = None
        self._files: dict[Subject, Any] = {}

    def run(self, points: Sequence[Point]) -> Finished:
        """Dask blames every task that a dead worker held. So a blamed point is tried again with no other beside it."""
        if points and not self._client:
            self._client = self._connect()
        try:
            suspects = []
            for point, figures in self._spread(points):
                if figures:
                    yield point, figures
                else:
                    suspects.append(point)
            for suspect in suspects:
                for point, figures in self._spread([suspect]):
                    yield point, figures or _died()
        except GridbeatError:
            raise
        except Exception as error:
            raise ToolError(
                f"{self._address}: the cluster failed ({type(error).__name__}: {error}); check that it is up with this "
                "gridbeat installed on it, and give the same command to resume"
            ) from None

    def close(self) -> None:
        if self._client:
            self._client.close()

    def _connect(self) -> Any:
        try:
            from distributed import Client
        except ImportError:
            raise ToolError("--scheduler needs Dask; install it with `pip install 'gridbeat[cluster]'`") from None
        try:
            return Client(self._address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ToolError(
                f"{self._address}: no Dask scheduler answers ({error}); start one with `dask scheduler`"
            ) from None

    def _spread(self, points: Sequence[Point]) -> Iterator[tuple[Point, Figures | None]]:
        """A point that was blamed for deaths has no figures."""
        from distributed import KilledWorker

        waiting, sent = deque(points), dict[Any, Point]()
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        while waiting or sent:
            for _ in range(min(4 * self._threads() - len(sent), len(waiting))):
                point = waiting.popleft()
                future = self._client.submit(evaluate_packed, point, self._shipped(point.subject), pure=False)
                sent[future] = point
                future.add_done_callback(finished.put)
            with suppress(queue.Empty):
                future, figures = finished.get(timeout=POLL_SECONDS), None
                # A result is lost if its worker dies before it is fetched, and may have no worker left to redo it.
                try:
                    figures = future.result(timeout=CONNECT_SECONDS)
                except TimeoutError:
                    future.add_done_callback(finished.put)
                    continue
                except KilledWorker:
                    pass
                yield sent.pop(future), figures

    def _shipped(self, subject: Subject) -> Any:
        """Files go as tasks, large as they are: unlike scattered data, a task's result outlives its worker."""
        if subject not in self._files or self._files[subject].status == "error":  # that task can be blamed too
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                self._files[subject] = self._client.submit(dict, packed(subject), pure=False)
        return self._files[subject]

    def _threads(self) -> int:
        """With no worker, it says so and waits a while for one."""
        for polls in range(math.ceil(WORKER_SECONDS / POLL_SECONDS) + 1):
            if threads := sum(self._client.nthreads().values()):
                return int(threads)
            if not polls:
                log.warning(f"{self._address} has no workers; waiting {WORKER_SECONDS} s for one.")
            time.sleep(POLL_SECONDS)
        raise ToolError(
            f"{self._address}: the scheduler has no workers; start some with `dask worker`, "
            "and give the same command to resume"
        )
