"""Nipype's MultiProc, made to stop at the first failure and to leave no worker behind."""

import gc
import multiprocessing
import os
import signal
import threading
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from nipype.pipeline.plugins.multiproc import MultiProcPlugin

from bids_fcgnn.errors import WorkerError


def _start_worker() -> None:
    """Leave Ctrl-C to the main process, and end when that does, even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


class StrictMultiProc(MultiProcPlugin):
    def __init__(self, plugin_args: dict[str, Any]) -> None:
        super().__init__(plugin_args | {"mp_context": "spawn", "raise_insufficient": False})
        self.pool = ProcessPoolExecutor(self.processors, multiprocessing.get_context("spawn"), _start_worker)
        self._failure: BaseException | None = None
        self._last_state: tuple[int, int] | None = None

    def run(self, graph: Any, config: Any, updatehash: bool = False) -> None:
        others = set(multiprocessing.active_children())
        # Nipype collects garbage at each node, and would walk all of torch's objects every time.
        gc.freeze()
        try:
            super().run(graph, config, updatehash)
        except BrokenProcessPool as error:
            raise WorkerError(
                "A worker was killed, most likely for lack of memory. Lower --nprocs, or set --mem-mb to what this job"
                " may use, and run the same command again: finished work is kept."
            ) from error
        finally:
            gc.unfreeze()
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            self.pool.shutdown(cancel_futures=True)

    def _async_callback(self, args: Future[Any]) -> None:
        # Nipype lets this exception vanish in the pool's thread, and then waits for ever.
        if args.cancelled():
            return
        if error := args.exception():
            self._failure = error
        else:
            super()._async_callback(args)

    def _send_procs_to_workers(self, updatehash: bool = False, graph: Any = None) -> None:
        if self._failure:
            raise self._failure
        # Each call collects garbage, which at our rate of polling would take a core.
        state = (int(self.proc_done.sum()), int(self.proc_pending.sum()))
        if state != self._last_state:
            self._last_state = state
            super()._send_procs_to_workers(updatehash, graph)
