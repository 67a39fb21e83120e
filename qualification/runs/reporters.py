"""Switches off the experiment trackers that a trainer can do without, so that a closed network does not stop it."""

from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from qualification.probes.sandbox import allowed

_OFF = {
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "COMET_MODE": "offline",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}
_OF_AN_MLFLOW_SERVER = ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID")


def is_allowed(url: str, allow: Sequence[str]) -> bool:
    try:
        parts = urlsplit(url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return False
    return allowed.has_host(allowed.openings(allow), parts.hostname or "", port)


def quietened(env: Mapping[str, str], planned: Mapping[str, str], allow: Sequence[str]) -> dict[str, str]:
    """All of a run's variables. What the plan itself sets is left as it is."""
    quiet = {**env, **_OFF}
    server = env.get("MLFLOW_TRACKING_URI", "")
    is_remote = server.startswith("databricks") or ("://" in server and not server.startswith(("file:", "sqlite:")))
    if is_remote and not is_allowed(server, allow):
        # MLflow then keeps a store of its own in the working folder, as files if it has no database library.
        quiet = {name: value for name, value in quiet.items() if name not in _OF_AN_MLFLOW_SERVER}
        quiet["MLFLOW_ALLOW_FILE_STORE"] = "true"
    if not allow:  # It would try a server that its program names for minutes.
        quiet["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] = "0"
    return quiet | {name: env[name] for name in planned if name in _OFF}
