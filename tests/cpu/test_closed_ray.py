"""A Ray that qualify starts tries no address outside its cluster, and lets in no client without its token."""

import signal
import subprocess

import pytest

from qualification.probes import closed_ray
from support import clusters
from support.campaigns import Campaign

pytestmark = pytest.mark.slow

LOOPBACK = {"127.0.0.1", "::1"}
ASK_FOR_NODES = (
    "import ray, sys; print('nodes:', len(ray._raylet.GcsClient(sys.argv[1]).get_all_node_info(timeout=20)))"
)


@pytest.fixture
def network(project):
    with clusters.network() as network:
        network.trace()
        project.prefix = network.prefix
        project.env["TMPDIR"] = str(network.folder)  # Ray's sockets need short paths.
        yield network


@pytest.mark.parametrize("launcher", ["slurm", pytest.param("ray", marks=pytest.mark.long)])
def test_a_campaigns_ray_is_closed(project, network, frameworks, launcher):
    keys, node = {}, "127.0.0.1"
    if launcher == "slurm":
        network.slurm(nodes=2, address=(node := clusters.ADDRESS))
        project.env["SLURM_CONF"] = network.env["SLURM_CONF"]
        keys["slurm"] = {"training_nodes": 1, "rollout_nodes": 1, "time": "00:09:00"}
    (campaign := Campaign(project)).plan(launcher=launcher, **keys)

    def ask(**env):
        command = [*network.prefix, frameworks, "-c", ASK_FOR_NODES, campaign.environment["RAY_ADDRESS"]]
        env = network.env | closed_ray.VARIABLES | {"HOME": str(project.tmp)} | env
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)

    with campaign.held("--python", frameworks) as (process, _, result):
        token = {name: campaign.environment[name] for name in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN_PATH")}
        assert token["RAY_AUTH_MODE"] == "token" and campaign.environment["QUALIFY_NODES"] == node
        assert f"nodes: {2 if launcher == 'slurm' else 1}" in ask(**token).stdout
        assert "Authentication" in ask(RAY_AUTH_MODE="disabled").stderr
        process.send_signal(signal.SIGINT)
        assert result().status == 3
    assert {node} <= network.addresses_tried() <= {node, *LOOPBACK}


@pytest.mark.long
def test_a_script_that_starts_ray_with_its_defaults_is_closed(project, network, frameworks):
    script = """
        import ray
        from ray._private.accelerators import TPUAcceleratorManager

        ray.init("local", num_cpus=1, object_store_memory=80 << 20)
        print(ray.get(ray.remote(lambda: "answered").remote()), TPUAcceleratorManager.get_current_node_tpu_name())
        """
    network.env |= {"TMPDIR": str(network.folder), "HOME": str(project.tmp)}
    assert network.call(frameworks, closed_ray.__file__, project.write("starts.py", script)) == "answered None"
    assert {"127.0.0.1"} <= network.addresses_tried() <= LOOPBACK
