"""Workers as Ray actors, and joining a cluster."""

import os
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

try:
    import ray
except ImportError as error:
    raise ImportError("backend='ray' needs Ray: pip install 'sb3_extra[ray]'") from error

from sb3_extra.deep_ga._workers.worker import Worker

# Told that there is no TPU, Ray does not ask a cloud's metadata server about one.
NO_ACCELERATORS: dict[str, Any] = {"num_gpus": 0, "resources": {"TPU": 0}}


@contextmanager
def on_loopback() -> Iterator[None]:
    """
    Keep whatever Ray starts or joins within the block on this machine. Ray has no public option for that.

    Left alone, it listens on the machine's network address, even if given 127.0.0.1. And even with the dashboard and
    usage reports off, its API server, which actors do not need, queries the metadata addresses of three clouds.
    """
    environment = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        patch.dict(os.environ, environment),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield


class _Actor:
    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def submit(self, method: str, *arguments: Any) -> Future:
        return self._actor.call.remote(method, *arguments).future()

    def kill(self) -> None:
        ray.kill(self._actor)


class RayBackend:
    """
    :param address: The cluster to join. With None: the present connection, else Ray's ``RAY_ADDRESS``, else a new
        cluster on this machine.
    :param n_workers: The CPUs to give a new cluster.
    """

    def __init__(self, address: str | None, n_workers: int) -> None:
        self._owns_connection = not ray.is_initialized()
        if not self._owns_connection and address is not None:
            raise ValueError(f"ray_address={address!r} was given, but this process is already connected to Ray")
        try:
            if self._owns_connection:
                connect(address or os.environ.get("RAY_ADDRESS") or "local", n_workers)
            self._actor_class: Any = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(Worker)
        except BaseException:
            self.close()
            raise

    def spawn(self) -> _Actor:
        return _Actor(self._actor_class.remote())

    def close(self) -> None:
        if self._owns_connection:
            ray.shutdown()


def connect(address: str, n_workers: int) -> None:
    options = {"num_cpus": n_workers, "include_dashboard": False, **NO_ACCELERATORS} if address == "local" else {}
    with on_loopback() if address.partition(":")[0] in ("local", "localhost", "127.0.0.1") else nullcontext():
        ray.init(address, **options)
