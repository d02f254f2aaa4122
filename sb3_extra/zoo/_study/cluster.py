"""Start the runs' processes on the nodes of a Ray cluster. All else goes through the shared folder."""

import signal
import sys
from collections.abc import Callable
from pathlib import Path

import ray

from sb3_extra.deep_ga._workers.ray import connect
from sb3_extra.zoo._errors import UsageError
from sb3_extra.zoo._study.processes import Launch, Process, run_on_node

_ATTEMPTS = 5


class Cluster:
    """
    :param address: The cluster's, as ``ray.init`` takes it.
    :param n_cpus: The size of the cluster that the address "local" starts.
    :param tell: Called with a line when a run has lost its node.
    """

    def __init__(self, address: str, n_cpus: int, tell: Callable[[str], None]) -> None:
        if ray.is_initialized():
            raise UsageError("--ray-address was given, but this process is already connected to Ray")
        try:
            connect(address, n_cpus)
        except (ConnectionError, ValueError) as error:
            raise UsageError(f"--ray-address: cannot join {address}: {error}") from error
        self._tell = tell

    @property
    def n_cpus(self) -> int:
        return max(int(ray.cluster_resources().get("CPU", 1)), 1)

    def start(self, launch: Launch) -> Process:
        # Each node has libraries of its own, perhaps in other places.
        prefixes = (sys.prefix, sys.base_prefix)
        own = [each for each in launch.import_path if not any(map(Path(each).is_relative_to, prefixes))]
        return _RemoteProcess(launch._replace(import_path=own), self._tell)

    def close(self) -> None:
        ray.shutdown()


class _RemoteProcess:
    """If its node is lost, it is started again on another, where it resumes from its checkpoint."""

    def __init__(self, launch: Launch, tell: Callable[[str], None]) -> None:
        self._launch, self._tell, self._n_attempts = launch, tell, 0
        self._submit()

    def _submit(self) -> None:
        self._n_attempts += 1
        task = ray.remote(num_cpus=max(self._launch.n_threads, 1), max_retries=0)(run_on_node)
        self._status = task.remote(self._launch)

    def poll(self) -> int | None:
        is_stopping = self._launch.stop_file.exists()
        if not ray.wait([self._status], timeout=0)[0]:
            if is_stopping and not self._launch.started_file.exists():  # It may wait for a node for ever.
                ray.cancel(self._status)
                return -signal.SIGTERM
            return None
        self._launch.started_file.unlink(missing_ok=True)
        try:
            status = ray.get(self._status)
        except ray.exceptions.RayTaskError as error:
            raise UsageError(f"a node of the cluster cannot start a run: {error.cause}") from error
        except ray.exceptions.RayError:
            status = -signal.SIGTERM
        is_lost = status < 0 or status == 128 + signal.SIGTERM  # A node that is taken away sends SIGTERM first.
        if is_lost and not is_stopping and self._n_attempts < _ATTEMPTS:
            self._tell(f"{self._launch.log.stem} has lost its node or its process; it goes on from its checkpoint")
            self._submit()
            return None
        return status
