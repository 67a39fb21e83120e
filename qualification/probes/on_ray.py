"""The harness's hand on a Ray cluster. It runs in the subject's interpreter, whose Ray is the cluster's."""

from __future__ import annotations

import os
import signal
import time
from typing import Any

# Ray notices a dead node some seconds after its workers do.
NODE_DEATH_SECONDS = 20
NODES = "QUALIFY_NODES"


def _addresses(nodes: list[dict[str, Any]]) -> str:
    """Those that a SLURM job has named, which include its services' nodes, and those of Ray's living nodes."""
    known = os.environ.get(NODES, "").split(",")
    living = [node["NodeManagerAddress"] for node in nodes if node["Alive"]]
    return ",".join(dict.fromkeys(filter(None, [*known, *living])))


def serve(request: dict[str, Any]) -> None:
    """An embedded cluster, until this process is ended. closed_ray.py starts the process."""
    import ray

    context = ray.init("local", num_cpus=request["cpus"], include_dashboard=False, _temp_dir=request["folder"])
    with open(request["address_file"] + ".partial", "w") as file:
        file.write(context.address_info["gcs_address"])
    os.rename(file.name, request["address_file"])
    signal.pause()


def observe(request: dict[str, Any]) -> Any:
    """Runs `argv` on the cluster: once, or with `nodes` on each node, whose id is then its last argument."""
    if "address_file" in request:
        return serve(request)
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    def run(argv: list[str], env: dict[str, str]) -> tuple[int, str]:
        """Nested, so that it is sent by value. The command ends with its worker, and the worker with this driver."""
        import ctypes
        import subprocess

        def follow_parent() -> None:
            ctypes.CDLL(None).prctl(1, signal.SIGTERM)

        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(argv, env={**os.environ, **env}, preexec_fn=follow_parent, check=False, **output)  # type: ignore[call-overload]
        return done.returncode, done.stdout[-20_000:].decode(errors="replace")

    # Without the last, a task that takes no GPU would see none, and could not say what its node has.
    workers = {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}}
    ray.init(request["address"], log_to_driver=False, runtime_env=workers)
    task = ray.remote(run).options(num_cpus=0, num_gpus=request["gpus"], max_retries=0)
    env = {name: os.environ[name] for name in request["secrets"] if name in os.environ}
    if "nodes" not in request:
        env[NODES] = _addresses(ray.nodes())
        before = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
        print(ray.get(task.remote(request["argv"], env))[1])
        deadline = time.monotonic() + NODE_DEATH_SECONDS
        lost: list[str] = []
        while os.path.exists(request["crashed"]) and len(before) > 1 and not lost and time.monotonic() < deadline:
            lost = [node["NodeName"] for node in ray.nodes() if node["NodeID"] in before and not node["Alive"]]
            time.sleep(0.5)
        return {"lost": lost}
    while len(nodes := [node for node in ray.nodes() if node["Alive"]]) < request["nodes"]:
        time.sleep(0.5)
    pinned = {node["NodeID"]: NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes}
    tasks = [
        ray.remote(run)
        .options(num_cpus=0, max_retries=0, scheduling_strategy=there)
        .remote([*request["argv"], name], env)
        for name, there in pinned.items()
    ]
    errors = [output for status, output in ray.get(tasks) if status]
    print(*errors[:1])
    totals = ray.cluster_resources()
    return {"nodes": list(pinned), "cpus": int(totals.get("CPU", 0)), "gpus": int(totals.get("GPU", 0))}
