"""Which weights the stand-in for vLLM samples from, against Transformers' and PEFT's own models."""

import copy
import importlib
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import msgspec
import peft
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file

from qualification.probes.observer.events import Unsent
from support.libraries import ending_of, refusal_of
from support.trainers import tiny_llama

PROMPT = [1, 6, 7, 8, 6]
NORM, QUERIES = "model.norm.weight", "model.layers.0.self_attn.q_proj.weight"


def scores(llm, lora_request=None):
    options = sys.modules["vllm"].SamplingParams(prompt_logprobs=0, max_tokens=1)
    (answer,) = llm.generate([PROMPT], options, lora_request=lora_request)
    return [listed[token].logprob for listed, token in zip(answer.prompt_logprobs[1:], PROMPT[1:], strict=True)]


@torch.no_grad()
def scores_of(model):
    logs = model(torch.tensor([PROMPT])).logits[0].log_softmax(1)
    return pytest.approx(logs[range(len(PROMPT) - 1), PROMPT[1:]].tolist(), abs=1e-4)


def send(llm, weights, without=None):
    chosen = [(name, tensor) for name, tensor in weights.items() if name != without]
    return llm.apply_model(lambda model: model.load_weights(iter(chosen)))[0]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return tiny_llama.save(tmp_path_factory.mktemp("trained"), seed=1)


def test_it_samples_from_a_copy_of_what_it_was_sent(start, saved, trained):
    llm, weights = start(), copy.deepcopy(trained.state_dict())
    assert scores(llm) == scores_of(saved[1]) and scores(llm) != scores_of(trained)
    assert send(llm, weights) == set(weights)
    weights[NORM].zero_()
    assert scores(llm) == scores_of(trained)


@pytest.mark.parametrize(
    ("saved_as", "asked", "expected"),
    [("float32", "auto", torch.bfloat16), ("float16", "auto", torch.float16), ("float32", "half", torch.float16)],
)
def test_its_precision(start, saved, tmp_path, saved_as, asked, expected):
    copy.deepcopy(saved[1]).to(getattr(torch, saved_as)).save_pretrained(tmp_path / "model")
    llm = start(tmp_path / "model", tokenizer=saved[0], dtype=asked)
    send(llm, saved[1].state_dict())
    assert llm.apply_model(lambda model: {weight.dtype for weight in model.parameters()}) == [{expected}]


def test_a_wrong_name_or_shape_is_the_programs_error(start, saved):
    llm, weights = start(), saved[1].state_dict()
    for name in (f"module.{NORM}", QUERIES.replace("q_proj", "q_proj.base_layer")):
        with pytest.raises(ValueError, match=f"has no parameter '{name}'"):
            send(llm, {name: weights[NORM]})
    with pytest.raises(AssertionError, match="does not fit"):
        send(llm, {QUERIES: weights[QUERIES][:1]})
    assert send(llm, {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.zeros(4)}) == set()
    assert "qkv_proj" in refusal_of(lambda: send(llm, {QUERIES.replace("q_proj", "qkv_proj"): torch.zeros(32, 16)}))
    assert scores(llm) == scores_of(saved[1])


def test_a_tied_head_is_passed_over(start, tmp_path):
    model = tiny_llama.save(tmp_path / "model", tie_word_embeddings=True)
    llm, weights = start(tmp_path / "model", load_format="dummy"), model.state_dict()
    send(llm, weights, without="model.embed_tokens.weight")
    assert ending_of(lambda: scores(llm)) == Unsent(["model.embed_tokens.weight"])
    send(llm, weights | {"lm_head.weight": torch.zeros_like(weights["lm_head.weight"])})
    assert scores(llm) == scores_of(model)


def test_experts_come_one_by_one_as_in_a_checkpoint(start, tmp_path):
    sizes = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 8, "head_dim": 8}
    model = tiny_llama.save(tmp_path / "model", "Qwen3Moe", **sizes)
    llm, weights = start(tmp_path / "model", load_format="dummy"), load_file(tmp_path / "model/model.safetensors")
    last = "model.layers.0.mlp.experts.2.up_proj.weight"
    send(llm, weights, without=last)
    assert ending_of(lambda: scores(llm)) == Unsent(["model.layers.0.mlp.experts.gate_up_proj"])
    send(llm, {last: weights[last]})
    assert scores(llm) == scores_of(model)


@pytest.mark.parametrize("emptied_by", ["dummy", "sleep"])
@pytest.mark.parametrize("completed_by", ["loading", "writing"])
def test_sampling_without_a_weight_ends_the_run(start, trained, emptied_by, completed_by):
    llm, weights = (
        start(load_format="dummy" if emptied_by == "dummy" else "auto", enable_sleep_mode=True),
        trained.state_dict(),
    )
    if emptied_by == "sleep":
        llm.sleep(level=2)
        llm.wake_up()
    assert ending_of(lambda: scores(llm)) == Unsent(sorted(weights))
    send(llm, weights, without=QUERIES)
    assert ending_of(lambda: scores(llm)) == Unsent([QUERIES])
    if completed_by == "loading":
        send(llm, {QUERIES: weights[QUERIES]})
    else:
        llm.apply_model(lambda model: model.get_parameter(QUERIES).data.copy_(weights[QUERIES]))
    assert scores(llm) == scores_of(trained)


@pytest.mark.parametrize("without", [None, QUERIES])
def test_each_sync_tells_what_it_left_out(watched, start, trained, without):
    llm = start()
    for _ in range(2):
        send(llm, trained.state_dict(), without)
        scores(llm), scores(llm)
    assert [event["left_out"] for event in watched.events("synced")] == [[without] if without else []] * 2


def test_a_weight_that_is_written_directly_was_not_left_out(watched, start, trained):
    llm = start()
    for _ in range(2):
        send(llm, trained.state_dict(), without=QUERIES)
        llm.apply_model(lambda model: model.get_parameter(QUERIES).data.add_(1))
        scores(llm)
    assert watched.events("synced")[-1]["left_out"] == []


@pytest.mark.parametrize(("level", "has_sleep_mode"), [(0, True), (1, True), (2, False)])
def test_a_light_sleep_keeps_the_weights(start, trained, level, has_sleep_mode):
    llm = start(enable_sleep_mode=has_sleep_mode)
    send(llm, trained.state_dict())
    llm.sleep(level)
    with pytest.raises(RuntimeError, match="slept"):
        scores(llm)
    llm.wake_up(["scheduling"] if level == 0 else None)
    assert scores(llm) == scores_of(trained)


def test_weights_and_cache_wake_apart(start, trained):
    llm = start(enable_sleep_mode=True)
    llm.sleep(1)
    llm.sleep(2)  # It is asleep already, so this discards nothing.
    with pytest.raises(RuntimeError, match="weights are asleep"):
        send(llm, trained.state_dict())
    llm.wake_up(["weights"])
    send(llm, trained.state_dict(), without=NORM)
    llm.wake_up(["weights", "kv_cache"])  # One of them is awake, so this wakes nothing.
    with pytest.raises(RuntimeError, match="its kv_cache slept"):
        scores(llm)
    assert llm.llm_engine.is_sleeping()
    llm.wake_up(["kv_cache"])
    assert not llm.llm_engine.is_sleeping() and scores(llm) == scores_of(trained)


def test_a_reload_brings_back_the_checkpoint(start, saved, trained):
    llm = start(enable_sleep_mode=True)
    send(llm, trained.state_dict())
    llm.sleep(2)
    llm.wake_up()
    llm.collective_rpc("reload_weights")
    assert scores(llm) == scores_of(saved[1])


class Receiver:
    def connect(self, port):
        vllm = sys.modules["vllm"]
        rank = 1 + vllm.distributed.parallel_state.get_world_group().rank
        group = vllm.distributed.utils.StatelessProcessGroup.create("127.0.0.1", port, rank, 3)
        self.line = vllm.distributed.device_communicators.pynccl.PyNcclCommunicator(group, self.device)

    def receive(self, name, shape):
        weight = torch.empty(shape, device="cuda")
        self.line.broadcast(weight, src=0)
        self.model_runner.model.load_weights([(name, weight)])


def test_a_trainer_broadcasts_to_every_worker_through_its_extension(vllm, start, trained, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    llm = start(load_format="dummy", tensor_parallel_size=2, worker_extension_cls=f"{__name__}:Receiver")
    port, communicator = vllm.utils.network_utils.get_open_port(), vllm.distributed.device_communicators.pynccl
    with ThreadPoolExecutor(1) as engine:
        connected = engine.submit(llm.collective_rpc, "connect", args=(port,))
        line = communicator.PyNcclCommunicator(
            vllm.distributed.utils.StatelessProcessGroup.create("127.0.0.1", port, 0, 3), 0
        )
        connected.result(60)
        for name, weight in trained.state_dict().items():
            received = engine.submit(llm.collective_rpc, "receive", args=(name, weight.shape))
            line.broadcast(weight, src=0)
            received.result(60)
    assert scores(llm) == scores_of(trained) and "all_reduce" in refusal_of(line.all_reduce)


def test_a_weight_that_one_worker_lacks_ends_the_run(start, trained):
    llm, weights = start(load_format="dummy", tensor_parallel_size=2), trained.state_dict()
    send(llm, weights, without=NORM)
    llm.collective_rpc(lambda worker: worker.rank or worker.get_model().load_weights([(NORM, weights[NORM])]))
    assert ending_of(lambda: scores(llm)) == Unsent([NORM])


def test_under_a_launcher_it_makes_the_process_group(start, saved):
    llm = start(distributed_executor_backend="external_launcher")
    assert torch.distributed.get_world_size() == 1 and scores(llm) == scores_of(saved[1])


@pytest.fixture
def adapt(saved, tmp_path):
    """Saves an adapter in the folder of this name, and gives the model that has it merged in."""

    def adapt(name="adapter", seed=0, is_safe=True, **settings):
        torch.manual_seed(seed)
        usual = {"r": 4, "lora_alpha": 6, "target_modules": ["q_proj", "down_proj"], "init_lora_weights": False}
        model = peft.get_peft_model(copy.deepcopy(saved[1]), peft.LoraConfig(**usual | settings))
        model.save_pretrained(tmp_path / name, safe_serialization=is_safe, save_embedding_layers=False)
        return model.merge_and_unload()

    return adapt


@pytest.fixture
def asking(vllm, tmp_path):
    return lambda number=1, name="adapter", **more: vllm.lora.request.LoRARequest(
        name, number, str(tmp_path / name), **more
    )


@pytest.mark.parametrize("settings", [{}, {"use_rslora": True, "target_modules": "all-linear", "is_safe": False}])
def test_an_adapter_gives_what_the_merged_model_does(start, saved, adapt, asking, settings):
    merged, llm = adapt(**settings), start(enable_lora=True)
    assert scores(llm, asking()) == scores_of(merged)
    assert scores(llm) == scores_of(saved[1]) and scores(llm) != scores_of(merged)


@pytest.mark.parametrize("how", ["not at all", "new id", "in place", "removed", "pushed out"])
def test_an_adapter_is_read_again_only_when_vllm_would(start, adapt, asking, how):
    old, llm = adapt(), start(enable_lora=True)
    assert scores(llm, asking()) == scores_of(old)
    new = adapt(seed=1)
    if how == "removed":
        llm.llm_engine.remove_lora(1)
    if how == "pushed out":
        llm.llm_engine.add_lora(asking(2))
    request = asking(2 if how == "new id" else 1, load_inplace=how == "in place")
    assert scores(llm, request) == scores_of(old if how == "not at all" else new)


def test_an_adapter_that_vllm_rejects_is_the_programs_error(start, adapt, asking, tmp_path):
    llm = start(enable_lora=True, max_lora_rank=8)
    for name, words, settings in [
        ("wide", "max_lora_rank of 8", {"r": 9}),
        ("dora", "DoRA", {"use_dora": True}),
        ("whole", "modules_to_save", {"modules_to_save": ["norm"]}),
    ]:
        adapt(name, **settings)
        with pytest.raises(ValueError, match=words):
            scores(llm, asking(1, name))
    other = hf.OPTForCausalLM(hf.OPTConfig(vocab_size=8, hidden_size=12, ffn_dim=8, num_hidden_layers=1))
    peft.get_peft_model(other, peft.LoraConfig(target_modules=["fc1"])).save_pretrained(tmp_path / "other")
    adapt()
    for words, call in {
        "layers that the model lacks": lambda: scores(llm, asking(1, "other")),
        "enable_lora": lambda: scores(start(), asking()),
        "has to be one of": lambda: start(enable_lora=True, max_lora_rank=4),
        "at least 1": lambda: asking(0),
    }.items():
        with pytest.raises(ValueError, match=words):
            call()


@pytest.mark.parametrize(("layer", "words"), [("lm_head", "lm_head"), ("embed_tokens", "table of words")])
def test_an_adapter_for_the_ends_of_the_model_is_refused(start, adapt, asking, layer, words):
    adapt(target_modules=[layer])
    assert words in refusal_of(lambda: scores(start(enable_lora=True), asking()))
    assert "tensorizer" in refusal_of(lambda: asking(tensorizer_config_dict={"uri": "somewhere"}))


def test_a_trainer_may_hand_over_an_adapters_tensors(vllm, start, adapt, tmp_path, monkeypatch):
    class WithTensors(vllm.lora.request.LoRARequest):
        settings: dict = msgspec.field(default=None)
        tensors: dict = msgspec.field(default_factory=dict)

    def load(manager, request):
        helper = vllm.lora.peft_helper.PEFTHelper.from_dict(request.settings)
        return manager._lora_model_cls.from_lora_tensors(
            request.lora_int_id, request.tensors, helper, dtype=torch.float32
        )

    monkeypatch.setattr(vllm.lora.worker_manager.LRUCacheWorkerLoRAManager, "_load_adapter", load)
    merged, llm, bare = adapt(), start(enable_lora=True), WithTensors("adapter", 7, "nowhere")
    tensors = load_file(tmp_path / "adapter/adapter_model.safetensors")
    llm.llm_engine.add_lora(WithTensors("adapter", 7, "nowhere", settings={"r": 4, "lora_alpha": 6}, tensors=tensors))
    assert (bare.settings, bare.tensors, llm.llm_engine.list_loras()) == (None, {}, {7})
    assert scores(llm, bare) == scores_of(merged)


def test_a_request_for_an_adapter_needs_no_msgspec(vllm, monkeypatch):
    home = vllm.lora.request.LoRARequest.__module__
    monkeypatch.setitem(sys.modules, "msgspec", None)
    monkeypatch.delitem(sys.modules, home)
    request = importlib.import_module(home).LoRARequest("adapter", 1, "a/folder")
    assert pickle.loads(pickle.dumps(request)).lora_path == "a/folder"
