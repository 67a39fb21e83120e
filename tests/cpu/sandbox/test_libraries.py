"""The real clients of the Hub, S3 and MLflow, against mocks on the loopback."""

import contextlib
import hashlib
import json

import pytest

from support import hub
from support.machine import recording_server, rows
from support.project import ROOT

WEIGHTS = b"weights" * 1000


@pytest.fixture(scope="session")
def uploaders():
    found = list((ROOT / ".venv-uploaders/lib").glob("*/site-packages"))
    assert found, "run the slow tests with `scripts/test --all`, which sets this environment up"
    return {"PYTHONPATH": str(found[0])}


@contextlib.contextmanager
def hub_with_store():
    """As on the real one, a large file is on another host. Yields the Hub's URL, and the requests that both got."""
    requests = []

    class Store(hub.Handler):
        def do_GET(self):
            requests.append(f"store {self.command} {self.headers.get('Authorization')}")
            self.reply(200, WEIGHTS)

    class Hub(hub.Handler):
        def do_GET(self):
            requests.append(f"hub {self.command} {self.headers.get('Authorization')}")
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if "/resolve/" not in self.path:
                return self.reply(200, json.dumps({"url": f"{url}/buckets/me/runs"}).encode())
            linked = {"X_Linked_Etag": hashlib.sha256(WEIGHTS).hexdigest(), "X_Linked_Size": len(WEIGHTS)}
            self.reply(302, Location=f"{store}/blob", X_Repo_Commit=hub.REVISION, X_Xet_Hash="1" * 64, **linked)

        do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    with hub.serving(Store) as store, hub.serving(Hub) as url:
        yield url, requests


FROM_THE_HUB = """
    import contextlib, huggingface_hub as hub
    assert open(hub.hf_hub_download("me/model", "model.bin"), "rb").read() == b"weights" * 1000
    for change in (
        lambda: hub.create_bucket("me/runs"),
        lambda: hub.delete_bucket("me/runs"),
        lambda: hub.batch_bucket_files("me/runs", delete=["old.pt"]),
        lambda: hub.upload_file(path_or_fileobj=b"new", path_in_repo="model.bin", repo_id="me/model"),
    ):
        with contextlib.suppress(OSError):
            change()
"""


def test_a_model_is_downloaded_once_and_nothing_on_the_hub_is_changed(anywhere):
    with hub_with_store() as (url, requests):
        ran = anywhere.train(FROM_THE_HUB, env={"HF_ENDPOINT": url, "HF_TOKEN": "hf_" + "t" * 34})
    assert ran.status == 0, ran
    signed = "Bearer hf_" + "t" * 34
    assert set(requests) == {f"hub HEAD {signed}", f"hub GET {signed}", "store GET None"}
    assert requests.count("store GET None") == 1
    assert f"withheld {url.removeprefix('http://')}" in rows(ran)["network closed"]


def test_an_allowed_hub_takes_changes(layered):
    with hub_with_store() as (url, requests):
        program = "import huggingface_hub as hub; hub.delete_bucket('me/runs')"
        layered.check(program, env={"HF_ENDPOINT": url}, allow=[url.removeprefix("http://")])
    assert "hub DELETE None" in requests


def test_a_cached_model_serves_while_the_hub_is_down(anywhere):
    anywhere.keep("home/.cache/huggingface/hub/models--me--model/refs/main", hub.REVISION.encode())
    anywhere.keep(f"home/.cache/huggingface/hub/models--me--model/snapshots/{hub.REVISION}/model.bin", b"cached")
    with hub_with_store() as (url, _):
        pass
    program = "import huggingface_hub as hub; print(open(hub.hf_hub_download('me/model', 'model.bin')).read())"
    anywhere.check(program, env={"HF_ENDPOINT": url})
    assert anywhere.log().splitlines()[-1] == "cached" and not anywhere.refusals("connect")


@pytest.mark.slow
def test_s3fs_changes_no_bucket(anywhere, uploaders):
    with recording_server() as (url, requests):
        program = f"""
import contextlib, s3fs
once = {{"retries": {{"total_max_attempts": 1}}}}
bucket = s3fs.S3FileSystem(key="key", secret="secret", endpoint_url={url!r}, config_kwargs=once)
bucket.retries = 1
with contextlib.suppress(Exception):
    bucket.rm("runs/old.ckpt")
bucket.pipe("runs/new.ckpt", b"weights")
"""
        ran = anywhere.check(program, env=uploaders)
    assert ran.trouble == {"training.would-connect": "incomplete"} and not requests, ran


@pytest.mark.slow
def test_mlflow_logs_locally_and_not_to_the_users_server(anywhere, uploaders):
    program = """
import mlflow
mlflow.set_experiment("mine")
with mlflow.start_run() as run:
    mlflow.log_metric("loss", 0.5)
print("logged", mlflow.get_run(run.info.run_id).data.metrics)
"""
    with recording_server() as (url, requests):
        server = {"MLFLOW_TRACKING_URI": url} if anywhere.user else {}
        ran = anywhere.check(program, env=uploaders | server)
    assert ran.trouble == {"training.no-updates": "incomplete"} and not requests, ran
    assert "logged {'loss': 0.5}" in anywhere.log()
