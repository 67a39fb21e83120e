"""The stand-in for SGLang's server and router, against Transformers' own model."""

import argparse
import datetime
import importlib
import json
import socket
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from qualification.probes.observer.events import Unsent
from qualification.probes.observer.stand_ins.sglang import arguments, router, server, transfer
from support.libraries import ending_of, refusal_of
from support.trainers import tiny_llama

PROMPT, NORM = [1, 6, 7, 8, 6], "model.norm.weight"


@pytest.fixture
def serving(watched, saved):
    def start(**options):
        running = server.Server(arguments.ServerArgs(model_path=saved[0], dtype="float32", **options))
        return lambda route, **request: running.answer("POST", route, request)[1]

    return start


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    return str(folder), tiny_llama.save(folder, seed=1)


def generate(post, **options):
    options = {"max_new_tokens": 4, "ignore_eos": True, **options}
    return post("/generate", input_ids=PROMPT, sampling_params=options, return_logprob=True)["meta_info"]


@torch.no_grad()
def chances(model, about, temperature=1.0):
    """Before each token of the reply."""
    reply = [token for _, token, _ in about["output_token_logprobs"]]
    return (model(torch.tensor([PROMPT + reply])).logits[0, len(PROMPT) - 1 : -1] / temperature).softmax(1), reply


def is_drawn_from(model, about, temperature=1.0):
    rows, reply = chances(model, about, temperature)
    expected = rows[range(len(reply)), reply].log().tolist()
    return [logprob for logprob, *_ in about["output_token_logprobs"]] == pytest.approx(expected, abs=1e-4)


def handles(model, without=None):
    named = [(name, tensor.cuda()) for name, tensor in model.state_dict().items() if name != without]
    bucket = transfer.FlattenedTensorBucket(named_tensors=named)
    sent = {"flattened_tensor": bucket.get_flattened_tensor(), "metadata": bucket.get_metadata()}
    text = transfer.MultiprocessingSerializer.serialize(sent, output_str=True)
    return {"serialized_named_tensors": [text], "load_format": "flattened_bucket"}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_log_probabilities_have_the_temperature_in_them_and_not_the_cut(serving, saved):
    about = generate(serving(), temperature=0.6, top_k=3)
    assert is_drawn_from(saved[1], about, 0.6) and not is_drawn_from(saved[1], about)
    assert about["finish_reason"] == {"type": "length", "length": 4}


def test_a_caller_who_asks_gets_the_tokens_that_the_cuts_left(serving, saved):
    about = generate(serving(), top_p=0.6, top_k=4, custom_params={"return_top_p_token_ids": True})
    offsets = about["top_p_token_offsets"]
    for place, (row, token) in enumerate(zip(*chances(saved[1], about), strict=True)):
        kept = []
        for other in row.argsort(descending=True).tolist()[:4]:
            if row[kept].sum() <= 0.6:
                kept.append(other)
        assert sorted(about["top_p_token_ids"][offsets[place] : offsets[place + 1]]) == sorted(kept)
        expected = (row[token] / row[kept].sum()).log()
        assert about["output_token_logprobs"][place][0] == pytest.approx(float(expected), abs=1e-4)


@pytest.mark.parametrize("is_deterministic", [False, True])
def test_a_seed_counts_only_with_deterministic_inference(serving, is_deterministic):
    post = serving(enable_deterministic_inference=is_deterministic)
    first, second = (generate(post, sampling_seed=3, max_new_tokens=12)["output_token_logprobs"] for _ in range(2))
    assert (first == second) == is_deterministic


def test_it_samples_from_the_weights_that_came_by_handles_or_from_a_folder(serving, saved, trained):
    post = serving()
    post("/update_weights_from_tensor", **handles(trained[1]), weight_version="2")
    about = generate(post)
    assert is_drawn_from(trained[1], about) and not is_drawn_from(saved[1], about) and about["weight_version"] == "2"
    post("/update_weights_from_disk", model_path=saved[0])
    assert is_drawn_from(saved[1], generate(post))


def test_each_of_its_ranks_takes_part_in_a_broadcast(serving, trained):
    post, port, weights = serving(tp_size=2), free_port(), trained[1].state_dict()
    c10d = importlib.import_module("torch.distributed.distributed_c10d")
    meeting = {"master_address": "127.0.0.1", "master_port": port, "rank_offset": 1, "world_size": 3}
    listed = {"names": list(weights), "shapes": [list(each.shape) for each in weights.values()]}
    with ThreadPoolExecutor(1) as pool:
        joined = pool.submit(post, "/init_weights_update_group", group_name="sync", **meeting)
        store = c10d.PrefixStore("sync", torch.distributed.TCPStore("127.0.0.1", port, 3, is_master=True))
        patience = datetime.timedelta(seconds=60)
        group, _ = c10d._new_process_group_helper(3, 0, [], c10d.Backend("nccl"), store, "sync", timeout=patience)
        joined.result()
        route, dtypes = "/update_weights_from_distributed", ["float32"] * len(weights)
        loaded = pool.submit(post, route, group_name="sync", dtypes=dtypes, **listed)
        for tensor in weights.values():
            group.broadcast(tensor, 0).wait()
        loaded.result()
    assert is_drawn_from(trained[1], generate(post))


@pytest.mark.parametrize("has_copy", [False, True])
def test_released_weights_are_lost_unless_the_host_has_a_copy(serving, saved, has_copy):
    post = serving(enable_memory_saver=True, enable_weights_cpu_backup=has_copy)
    post("/release_memory_occupation")
    post("/resume_memory_occupation", tags=["weights"])
    post("/update_weights_from_tensor", **handles(saved[1], without=NORM))
    with pytest.raises(RuntimeError, match="while its kv_cache slept"):
        generate(post)
    post("/resume_memory_occupation", tags=["kv_cache", "cuda_graph"])
    if has_copy:
        assert is_drawn_from(saved[1], generate(post))
    else:
        assert ending_of(lambda: generate(post)) == Unsent([NORM])


def test_what_it_lacks_is_refused(serving):
    parser, post = argparse.ArgumentParser(), serving()
    arguments.ServerArgs.add_cli_args(parser)
    assert arguments.ServerArgs.from_cli_args(parser.parse_args(["--tensor-parallel-size", "2"])).tp_size == 2
    assert "quantization" in refusal_of(lambda: serving(quantization="fp8"))
    assert "json_schema" in refusal_of(lambda: generate(post, json_schema="{}"))
    assert "image_data" in refusal_of(lambda: post("/generate", text="a", image_data=["b"]))
    assert "/v1/chat/completions" in refusal_of(lambda: post("/v1/chat/completions"))


def test_the_router_passes_a_request_and_its_error_to_and_from_a_server(watched, saved):
    ours, theirs = router.RouterArgs(port=free_port()), arguments.ServerArgs(model_path=saved[0], dtype="float32")
    theirs.port = free_port()
    for launch, options in ((router.launch_router, ours), (server.launch_server, theirs)):
        threading.Thread(target=launch, args=[options], daemon=True).start()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(route, port=ours.port, **request):
        for _ in range(600):
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.1)
        return json.load(direct.open(f"http://127.0.0.1:{port}{route}", json.dumps(request).encode(), timeout=60))

    post("/health_generate", theirs.port)
    post("/workers", url=theirs.url())
    assert is_drawn_from(saved[1], generate(post))
    with pytest.raises(urllib.error.HTTPError, match="400"):
        generate(post, temperature=-1)
