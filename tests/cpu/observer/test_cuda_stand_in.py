"""The stand-ins for CUDA and NCCL, against the table that tests/gpu holds a real GPU to."""

import json

import pytest
from gpu import behaviours

from qualification.probes.observer.settings import Settings
from qualification.runs import bootstrap


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """What each row gave, and the calls that were refused in each process."""
    folder = tmp_path_factory.mktemp("behaviours")
    env = bootstrap.observing(Settings(100, stand_in=True), folder / "events", folder, 550)
    env |= {"PYTHONPATH": str(bootstrap.stage(folder)), "CUDA_VISIBLE_DEVICES": "0,1", "GLOO_SOCKET_IFNAME": "lo"}
    outcomes = behaviours.outcomes(folder, behaviours.ROWS, **env)
    refused = {}
    for path in (folder / "events").glob("*.jsonl"):
        process, *events = map(json.loads, path.read_text().splitlines())
        refused[process["pid"]] = "".join(event["what"] for event in events if event["event"] == "needs_gpu")
    return outcomes, refused


@pytest.mark.parametrize("name", behaviours.ROWS)
def test_the_stand_in_does_what_cuda_does_or_what_the_row_admits(ran, name):
    (outcomes, refused), row = ran, behaviours.ROWS[name]
    call = refused.get(outcomes[name]["pid"], "")
    assert outcomes[name]["gave"] == row.on_stand_in, call
    assert row.refused_as in call and bool(call) == bool(row.refused_as)
