"""Workers on real Ray clusters, all on 127.0.0.1."""

import ipaddress
import os
import sys
import tempfile
import time
from contextlib import suppress

import psutil
import pytest

from tests.deep_ga.helpers import MEMORY, RECOMBINING, FaultyEnv, GatedEnv, full_run, state_of, survivors
from tests.helpers import Hook

ray = pytest.importorskip("ray")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Ray supports clusters on Linux only")

from ray.cluster_utils import Cluster  # noqa: E402

from sb3_extra.deep_ga._workers.ray import NO_ACCELERATORS, RayBackend, on_loopback  # noqa: E402


@pytest.fixture(autouse=True)
def private_ray(monkeypatch):
    # Not under tmp_path, which is too long for Ray's socket names.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        monkeypatch.setenv("RAY_TMPDIR", folder)
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
        monkeypatch.delenv("RAY_ADDRESS", raising=False)
        yield


def test_one_seed_gives_one_elite_on_two_nodes_with_a_worker_killed(tmp_path):
    def factory():
        (tmp_path / f"node-{ray.get_runtime_context().get_node_id()}").touch()
        return FaultyEnv(tmp_path, ["kill"])

    with on_loopback():
        cluster = Cluster()
    try:
        with on_loopback():
            for _ in range(2):
                cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False, **NO_ACCELERATORS)
        assert cluster.address.startswith("127.0.0.1:")

        def wait_for_both(_):
            deadline = time.monotonic() + 120
            while len(list(tmp_path.glob("node-*"))) < 2 and time.monotonic() < deadline:
                time.sleep(0.1)

        with pytest.warns(UserWarning, match="died"):
            model = full_run(
                Hook(rollout_end=wait_for_both),
                n_workers=2,
                backend="ray",
                ray_address=cluster.address,
                env_factory=factory,
            )
        assert {path.name for path in tmp_path.glob("node-*")} == {
            f"node-{node.node_id}" for node in cluster.list_all_nodes()
        }
        assert not ray.is_initialized()
    finally:
        cluster.shutdown()
    assert state_of(model) == state_of(full_run())


def test_without_an_address_it_starts_a_cluster_on_loopback_and_ends_it():
    before, started, addresses = set(psutil.Process().children(recursive=True)), set(), set()

    def look(hook):
        if hook.model.generation == 1:
            started.update(set(psutil.Process().children(recursive=True)) - before)
            for process in started:
                with suppress(psutil.NoSuchProcess):
                    assert "dashboard.py" not in " ".join(process.cmdline())
                    addresses.update(each.laddr.ip.removeprefix("::ffff:") for each in process.net_connections())
            # A connection that it did not make is neither replaced nor ended.
            RayBackend(None, 1).close()
            with pytest.raises(ValueError, match="already connected"):
                RayBackend("127.0.0.1:1", 1)

    options = {**RECOMBINING, **MEMORY, "use_masking": True, "env_class": GatedEnv}
    model = full_run(Hook(rollout_end=look), n_workers=1, backend="ray", **options)
    assert state_of(model) == state_of(full_run(**options))
    assert {ipaddress.ip_address(each).is_loopback for each in addresses} == {True}
    assert not ray.is_initialized()
    assert survivors(list(started)) == []
