"""Spreads points over local processes or a Dask cluster. Either survives the death of a worker."""

import gc
import itertools
import multiprocessing
import os
import signal
import threading
import warnings
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from gridbeat.errors import ToolError
from gridbeat.studies.evaluate import Figures, evaluate
from gridbeat.studies.plan import Point, Subject
from gridbeat.studies.shipping import evaluate_packed, packed

Finished = Generator[tuple[Point, Figures], None, None]

DEATHS = 3
DIED = {"error": "the worker died each time that it tried this point, perhaps for want of memory"}
CONNECT_SECONDS = 10
WORKER_SECONDS = 60


def on_processes(points: Sequence[Point], jobs: int | None) -> Finished:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    waiting = deque((point, 0) for point in points)
    # One pool for each worker, since a death breaks a whole pool and would leave the point to blame unknown.
    idle = [_pool() for _ in range(min(jobs or cores, len(points)))]
    running: dict[Future[Figures], tuple[ProcessPoolExecutor, Point, int]] = {}
    try:
        _require_started(idle)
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
                    yield point, DIED
    finally:
        for pool in [*idle, *(pool for pool, _, _ in running.values())]:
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


def on_cluster(points: Sequence[Point], address: str) -> Finished:
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError:
        raise ToolError("--scheduler needs Dask; install it with `pip install 'gridbeat[cluster]'`") from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ToolError(f"{address}: no Dask scheduler answers ({error}); start one with `dask scheduler`") from None

    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError:
            raise ToolError(f"{address}: the scheduler has no workers; start some with `dask worker`") from None
        with warnings.catch_warnings():
            # Files go as tasks, large as they are: unlike scattered data, a task's result outlives its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            subjects = {point.subject for point in points}
            files: dict[Subject, Any] = {each: client.submit(dict, packed(each), pure=False) for each in subjects}
        waiting = iter(points)
        sent: dict[Any, Point] = {}
        finishing = as_completed(loop=client.loop)

        def top_up() -> None:
            room = 4 * max(sum(client.nthreads().values()), 1) - len(sent)
            for point in itertools.islice(waiting, max(room, 0)):
                future = client.submit(evaluate_packed, point, files[point.subject], pure=False)
                sent[future] = point
                finishing.add(future)

        try:
            top_up()
            for future in finishing:
                try:
                    figures = future.result()
                except KilledWorker:
                    figures = DIED
                yield sent.pop(future), figures
                top_up()
        except Exception as error:
            raise ToolError(
                f"{address}: the cluster failed ({type(error).__name__}: {error}); check that it is up with this "
                "gridbeat installed on it, and give the same command to resume"
            ) from None
