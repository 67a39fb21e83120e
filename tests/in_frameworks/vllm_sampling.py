"""What the stand-in for vLLM answers, against Transformers' own forward pass and logits processors."""

import asyncio
import collections
import copy
import importlib
import pickle
import shutil

import pytest
import torch
import transformers as hf

from qualification.probes.observer.stand_ins.vllm.modules import MODULES
from support.libraries import refusal_of
from support.trainers.tiny_llama import END, START, TOKENS, TURN

W0, W1, W2, W3 = range(6, 10)
HALF, OTHER_HALF = 4, 5
PROMPT = [START, W0, W1, W0]


@torch.no_grad()
def logits_of(model, ids):
    return model(torch.tensor([ids])).logits[0]


def reply_of(vllm, llm, prompt=PROMPT, **options):
    return llm.generate({"prompt_token_ids": prompt}, vllm.SamplingParams(**options))[0].outputs[0]


def everything(listed):
    return torch.tensor([listed[token].logprob for token in range(len(TOKENS))])


def dictate(llm, tokens):
    """Makes the model want these tokens, one after another, and otherwise w3."""
    wanted = iter(tokens)

    def compute_logits(scores):
        scores = torch.zeros_like(scores)
        scores[:, W3], scores[:, next(wanted, W3)] = 1, 2
        return scores

    llm.apply_model(lambda model: setattr(model, "compute_logits", compute_logits))
    return llm


def test_greedy_replies_are_those_of_transformers(vllm, start, saved):
    (answer,) = start().generate("w0 w1 w0", vllm.SamplingParams(temperature=0, max_tokens=8, min_tokens=8))
    expected = saved[1].generate(torch.tensor([PROMPT]), do_sample=False, max_new_tokens=8, min_new_tokens=8)[0]
    assert (answer.prompt, answer.prompt_token_ids + answer.outputs[0].token_ids) == ("w0 w1 w0", expected.tolist())
    assert answer.prompt_logprobs is answer.outputs[0].logprobs is answer.outputs[0].cumulative_logprob is None
    assert pickle.loads(pickle.dumps(answer)) == answer


def counting_penalties(presence, frequency):
    def process(ids, scores):
        for token, count in collections.Counter(ids[0, len(PROMPT) :].tolist()).items():
            scores[0, token] -= presence + frequency * count
        return scores

    return process


WARMTH, MIN_P = hf.TemperatureLogitsWarper(0.7), hf.MinPLogitsWarper(0.2)
TOP_K, TOP_P = hf.TopKLogitsWarper(6), hf.TopPLogitsWarper(0.8)
REPETITION, BIAS = hf.RepetitionPenaltyLogitsProcessor(1.5), hf.SequenceBiasLogitsProcessor({(W0,): 3.0})
FOUR_AT_LEAST = hf.MinNewTokensLengthLogitsProcessor(len(PROMPT), 4, [END])


@pytest.mark.parametrize(
    ("options", "processors"),
    [
        ({"top_k": -1}, []),
        ({"temperature": 0.7, "top_k": 6, "top_p": 0.8}, [WARMTH, TOP_K, TOP_P]),
        ({"temperature": 0.7, "min_p": 0.2, "top_p": 0.8}, [WARMTH, MIN_P, TOP_P]),
        ({"repetition_penalty": 1.5, "logit_bias": {W0: 3.0}, "min_tokens": 4}, [FOUR_AT_LEAST, BIAS, REPETITION]),
        (
            {"presence_penalty": 0.5, "frequency_penalty": -1.5, "repetition_penalty": 1.5, "temperature": 0.7},
            [REPETITION, counting_penalties(0.5, -1.5), WARMTH],
        ),
        ({"allowed_token_ids": [0, 1, 2]}, [hf.SuppressTokensLogitsProcessor(range(3, len(TOKENS)))]),
        ({"temperature": 0, "top_k": 6, "repetition_penalty": 1.5}, [REPETITION]),
    ],
)
def test_the_distribution_that_is_drawn_from(vllm, start, saved, options, processors):
    llm = start(logprobs_mode="processed_logprobs", max_logprobs=-1)
    reply = reply_of(vllm, llm, logprobs=-1, max_tokens=6, ignore_eos=True, **options)
    ids = PROMPT + reply.token_ids
    for place, listed in enumerate(reply.logprobs, len(PROMPT)):
        scores = logits_of(saved[1], ids[:place])[-1:]
        for process in processors:
            scores = process(torch.tensor([ids[:place]]), scores)
        torch.testing.assert_close(everything(listed), scores[0].log_softmax(0), atol=1e-4, rtol=0)
        assert scores[0, ids[place]].isfinite()
    assert len(reply.logprobs) == 6


@pytest.mark.parametrize("mode", [None, "raw_logits", "processed_logits"])
def test_log_probabilities_are_the_models_own_unless_the_engine_is_told_otherwise(vllm, start, saved, mode):
    llm = start(logprobs_mode=mode) if mode else start()
    reply = reply_of(vllm, llm, logprobs=2, temperature=2.0, max_tokens=6, ignore_eos=True)
    logits = logits_of(saved[1], PROMPT + reply.token_ids)[len(PROMPT) - 1 : -1]
    rows = {None: logits.log_softmax(1), "raw_logits": logits, "processed_logits": logits / 2}[mode]
    for token, listed, row in zip(reply.token_ids, reply.logprobs, rows, strict=True):
        order = row.argsort(descending=True).tolist()
        assert list(listed) == list(dict.fromkeys([token, *order[:2]]))
        for other, found in listed.items():
            assert (found.logprob, found.rank) == (pytest.approx(row[other].item(), abs=1e-4), order.index(other) + 1)
            assert other < W0 or found.decoded_token == TOKENS[other][1:]
    assert reply.cumulative_logprob == pytest.approx(rows[range(6), reply.token_ids].sum().item(), abs=1e-3)
    assert {len(listed) for listed in reply.logprobs} >= {3}


def test_the_prompt_is_scored_without_the_temperature(vllm, start, saved):
    options = vllm.SamplingParams(prompt_logprobs=0, temperature=0.5, max_tokens=1)
    first, *rest = start(logprobs_mode="processed_logprobs").generate([PROMPT], options)[0].prompt_logprobs
    expected = logits_of(saved[1], PROMPT).log_softmax(1)[range(3), PROMPT[1:]]
    assert first is None and [list(listed) for listed in rest] == [[token] for token in PROMPT[1:]]
    assert [listed[token].logprob for listed, token in zip(rest, PROMPT[1:], strict=True)] == pytest.approx(
        expected, abs=1e-4
    )


def test_tokens_come_as_often_as_they_are_likely(vllm, start, saved):
    (answer,) = start().generate([PROMPT], vllm.SamplingParams(n=200, max_tokens=1, temperature=0.5, top_k=3))
    best = (logits_of(saved[1], PROMPT)[-1] / 0.5).topk(3)
    counts = collections.Counter(reply.token_ids[0] for reply in answer.outputs)
    assert [reply.index for reply in answer.outputs] == list(range(200)) and set(counts) == set(best.indices.tolist())
    assert [counts[token] / 200 for token in best.indices.tolist()] == pytest.approx(best.values.softmax(0), abs=0.1)


def test_seeds(vllm, start):
    def replies(llm, **options):
        (answer,) = llm.generate([PROMPT], vllm.SamplingParams(max_tokens=6, ignore_eos=True, **options))
        return [reply.token_ids for reply in answer.outputs]

    state = torch.get_rng_state()
    llm, alike, other = start(), start(), start(seed=1)
    assert replies(llm, seed=5, n=2) == replies(other, seed=5) + replies(llm, seed=6) != replies(llm, seed=6, n=2)
    first, second = replies(llm), replies(llm, seed=-1)
    replies(alike, temperature=0.5)
    assert first != second and first + second == replies(alike, n=2) != replies(other, n=2)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("wanted", "options", "expected"),
    [
        ([W0, END], {}, ([W0, END], " w0", "stop", None)),
        ([W0, END], {"skip_special_tokens": False}, ([W0, END], " w0", "stop", None)),
        (
            [W0, END],
            {"skip_special_tokens": False, "include_stop_str_in_output": True},
            ([W0, END], " w0</s>", "stop", None),
        ),
        ([W0, END, W1], {"ignore_eos": True}, ([W0, END, W1], " w0 w1", "length", None)),
        ([END], {"ignore_eos": True, "stop_token_ids": [END]}, ([END], "", "stop", END)),
        ([W0, W1], {"stop_token_ids": [W1]}, ([W0, W1], " w0", "stop", W1)),
        ([W0, W1, END], {}, ([W0, W1, END], " w0 w1", "stop", None)),
        ([END, W1, END], {"min_tokens": 2, "stop_token_ids": [W1]}, ([W3, W3, END], " w3 w3", "stop", None)),
        ([W0, W1, W2], {"stop": "0 w"}, ([W0, W1], " w", "stop", "0 w")),
        ([W0, W1, W2], {"stop": ["x", "0 w"], "include_stop_str_in_output": True}, ([W0, W1], " w0 w", "stop", "0 w")),
        ([W1, W0, W1], {"stop": "w1", "min_tokens": 1}, ([W1, W0, W1], " w1 w0 ", "stop", "w1")),
        ([HALF, OTHER_HALF, W0], {}, ([HALF, OTHER_HALF, W0], "é w0", "length", None)),
        ([W0, W1, HALF], {}, ([W0, W1, HALF], " w0 w1", "length", None)),
        ([W0, END], {"detokenize": False}, ([W0, END], "", "stop", None)),
    ],
)
def test_how_a_reply_ends(vllm, start, wanted, options, expected):
    reply = reply_of(vllm, dictate(start(), wanted), temperature=0, max_tokens=3, **options)
    assert (reply.token_ids, reply.text, reply.finish_reason, reply.stop_reason) == expected


def test_the_models_settings_add_ends_and_are_the_defaults(vllm, start, saved, tmp_path):
    folder = shutil.copytree(saved[0], tmp_path / "model")
    hf.GenerationConfig(eos_token_id=[END, TURN], do_sample=True, top_k=1, max_new_tokens=2).save_pretrained(folder)
    reply = reply_of(vllm, dictate(start(folder), [W0, TURN]), temperature=0)
    assert (reply.token_ids, reply.stop_reason) == ([W0, TURN], TURN)
    assert dictate(start(folder), [W1, W2]).generate([PROMPT])[0].outputs[0].token_ids == [W1, W2]
    plain = start(folder, generation_config="vllm", override_generation_config={"temperature": 0.5})
    assert plain.get_default_sampling_params() == vllm.SamplingParams(temperature=0.5)


def test_the_models_length_bounds_prompt_and_reply(vllm, start, monkeypatch):
    llm = start(max_model_len=6)
    for limit in (None, 16):
        reply = reply_of(vllm, llm, max_tokens=limit, ignore_eos=True)
        assert (len(reply.token_ids), reply.finish_reason) == (2, "length")
    for prompt in ([], [W0] * 6, [len(TOKENS)]):
        with pytest.raises(ValueError, match="a prompt"):
            reply_of(vllm, llm, prompt)
    with pytest.raises(ValueError, match="32 positions"):
        start(max_model_len=33)
    monkeypatch.setenv("VLLM_ALLOW_LONG_MAX_MODEL_LEN", "1")
    assert [start(max_model_len=asked).model_config.max_model_len for asked in (33, -1)] == [33, 32]


def test_an_engine_may_have_no_tokenizer(vllm, start):
    llm = dictate(start(skip_tokenizer_init=True), [W0, END])
    reply = reply_of(vllm, llm, temperature=0)
    assert (reply.token_ids, reply.text) == ([W0, END], "")
    with pytest.raises(ValueError, match="only token ids"):
        llm.generate("w0")


def test_a_chat_goes_through_the_template(vllm, start):
    llm, chat = start(), [{"role": "user", "content": "w0 w1"}]
    assert llm.chat(chat)[0].prompt_token_ids == [START, W0, W1, len(TOKENS) - 1]
    assert llm.chat([chat], add_generation_prompt=False)[0].prompt_token_ids == [START, W0, W1]


def test_options_are_settled_as_vllm_settles_them(vllm):
    options = vllm.SamplingParams(temperature=1e-6, seed=-1, stop="x")
    assert (options.temperature, options.seed, options.stop, options.stop_token_ids) == (0.01, None, ["x"], [])
    assert vllm.SamplingParams(temperature=0, top_p=0.5, top_k=2, min_p=0.1) == vllm.SamplingParams(temperature=0)
    assert vllm.SamplingParams.from_optional(top_p=None, max_tokens=None) == vllm.SamplingParams(max_tokens=None)


def test_what_vllm_rejects_is_the_programs_error(vllm, start):
    llm = start()
    for name, good, bad in [
        *(("n", 1, 0), ("temperature", 0, -1), ("top_p", 1, 0), ("top_k", -1, -2), ("top_k", 2, 2.0), ("min_p", 1, 2)),
        *(("repetition_penalty", 0.1, 0), ("presence_penalty", -2, -3), ("frequency_penalty", 2, 3)),
        *(("max_tokens", 1, 0), ("min_tokens", 2, 3), ("min_tokens", 0, -1), ("stop", ["x"], [""])),
        *(("logprobs", 20, 21), ("logprobs", 0, -1), ("logprobs", 0, -2), ("prompt_logprobs", 20, 21)),
        *(("allowed_token_ids", [1], []), ("logit_bias", {1: 1.0}, {len(TOKENS): 1.0})),
    ]:
        options = vllm.SamplingParams(**{"max_tokens": 2, name: good})
        assert llm.generate([PROMPT], options)[0].finished
        setattr(options, name, bad)
        with pytest.raises(ValueError, match=f"{name.removeprefix('prompt_')}|vocabulary"):
            llm.generate([PROMPT], options)
    for options in ({"n": 2, "temperature": 0}, {"stop": "x", "detokenize": False}):
        with pytest.raises(ValueError, match="would reject"):
            vllm.SamplingParams(**options)


def test_an_option_of_a_request_that_is_not_implemented_is_refused(vllm):
    for name, off, on in [
        *(("bad_words", [], ["w1"]), ("structured_outputs", None, "a grammar"), ("thinking_token_budget", None, 0)),
        *(("spaces_between_special_tokens", True, False), ("flat_logprobs", False, True), ("extra_args", {}, {1: 2})),
    ]:
        options = copy.deepcopy(vllm.SamplingParams(**{name: off}))
        assert options == vllm.SamplingParams()
        assert name in refusal_of(lambda name=name, on=on: vllm.SamplingParams(**{name: on}))
        assert name in refusal_of(lambda options=options, name=name, on=on: setattr(options, name, on))


def test_an_option_of_the_engine_that_is_not_implemented_is_refused(vllm, saved):
    for name, off, on in [
        *(("quantization", None, "fp8"), ("kv_cache_dtype", "auto", "fp8"), ("pipeline_parallel_size", 1, 2)),
        *(("load_format", "dummy", "bitsandbytes"), ("hf_overrides", None, print), ("runner", "generate", "pooling")),
        *(("enable_return_routed_experts", False, True), ("generation_config", "vllm", "a/folder")),
    ]:
        options = vllm.EngineArgs(saved[0], gpu_memory_utilization=0.5, **{name: off})
        assert name in refusal_of(lambda name=name, on=on: vllm.LLM(saved[0], **{name: on}))
        assert name in refusal_of(lambda options=options, name=name, on=on: setattr(options, name, on))


def test_a_call_that_is_not_implemented_is_refused(vllm, start):
    llm, parts = start(), [{"role": "user", "content": [{"type": "image_url"}]}]
    transfer = vllm.distributed.weight_transfer.nccl_engine
    assert llm.generate({"prompt": "w0", "multi_modal_data": {}}, tokenization_kwargs=None)[0].finished
    for words, call in {
        "images": lambda: llm.generate({"prompt": "w0", "multi_modal_data": {"image": [0]}}),
        "embeddings": lambda: llm.generate({"prompt_embeds": torch.zeros(1, 16)}),
        "tokenization_kwargs": lambda: llm.generate("w0", tokenization_kwargs={"max_length": 1}),
        "mm_processor_kwargs": lambda: llm.chat([{"content": "w0"}], mm_processor_kwargs={"fps": 1}),
        "several parts": lambda: llm.chat(parts),
        "LLM.beam_search": lambda: llm.beam_search(["w0"], None),
        "Worker.update_weights": lambda: llm.collective_rpc("update_weights"),
        "weights_path": lambda: llm.collective_rpc("reload_weights", kwargs={"weights_path": "elsewhere"}),
        "quantised": lambda: start(hf_overrides={"quantization_config": {"quant_method": "fp8"}}),
        "StructuredOutputsParams": lambda: vllm.sampling_params.StructuredOutputsParams(regex="a"),
        "NCCLWeightTransferEngine": lambda: transfer.NCCLWeightTransferEngine.trainer_init({}),
        "client_count": lambda: vllm.AsyncLLM.from_vllm_config(None, disable_log_stats=True, client_count=2),
        "spans nodes": lambda: vllm.entrypoints.cli.serve.run_headless(None),
        "Harmony": vllm.entrypoints.openai.parser.harmony_utils.get_encoding,
    }.items():
        assert words in refusal_of(call)


def test_the_http_server_starts_and_refuses_every_route(vllm):
    (route,) = vllm.entrypoints.openai.api_server.build_app(None).routes[-1:]
    request = importlib.import_module("fastapi").Request({"type": "http", "path": "/v1/completions", "headers": []})
    assert route.path_regex.match("/v1/completions") and "/v1/completions" in refusal_of(
        lambda: route.endpoint(request)
    )


def test_a_missing_attribute_is_the_stand_ins_lack(vllm, start):
    llm = start()
    worker, (answer,) = llm.llm_engine.model_executor.driver_worker, llm.generate("w0")
    owners = (vllm, llm, llm.llm_engine, llm.model_config, worker, worker.model_runner, worker.get_model(), answer)
    for owner in (*owners, answer.outputs[0], llm.llm_engine.vllm_config, vllm.SamplingParams()):
        with pytest.raises(AttributeError, match=r"qualify's stand-in for .* has no newer_part"):
            _ = owner.newer_part
    assert all(callable(getattr(importlib.import_module(module), n)) for module in MODULES for n in MODULES[module])


def test_the_command_line_of_a_server_gives_the_engines_options(vllm):
    words = ["serve", "a/model", "--max-model-len=8", "--enable_sleep_mode", "--no-enable-lora", "--dtype", "half"]
    parsed = vllm.utils.argparse_utils.FlexibleArgumentParser().parse_args(words)
    parsed.model = parsed.model_tag
    expected = vllm.EngineArgs("a/model", max_model_len=8, enable_sleep_mode=True, dtype="half")
    assert vllm.AsyncEngineArgs.from_cli_args(parsed) == expected


async def _last(outputs):
    return [output async for output in outputs][-1].outputs[0].token_ids


def test_engines_behind_a_balancer_answer_alike_whichever_is_asked(vllm, saved):
    async def run():
        engines = [vllm.AsyncLLM.from_engine_args(vllm.AsyncEngineArgs(saved[0], seed=seed)) for seed in (0, 1)]
        options, rounds = vllm.SamplingParams(max_tokens=6, ignore_eos=True), []
        for order in ((0, 1), (1, 1)):
            await engines[0].collective_rpc(lambda worker: None)
            rounds.append([await _last(engines[number].generate(PROMPT, options, "id")) for number in order])
        assert rounds[0] == rounds[1] and rounds[0][0] != rounds[0][1]
        request = engines[0].generate(PROMPT, options, "id", data_parallel_rank=1)
        assert "data_parallel_rank" in refusal_of(lambda: request.asend(None).send(None))

    asyncio.run(asyncio.wait_for(run(), 60))


@pytest.mark.parametrize("how", ["pause", "sleep"])
def test_a_request_waits_until_the_engine_goes_on(vllm, saved, how):
    async def run():
        engine = vllm.AsyncLLM.from_engine_args(vllm.AsyncEngineArgs(saved[0], enable_sleep_mode=True))
        await (engine.pause_generation(mode="keep") if how == "pause" else engine.sleep())
        request = asyncio.create_task(_last(engine.generate(PROMPT, vllm.SamplingParams(max_tokens=1), "id")))
        if how == "sleep":
            await engine.wake_up(["weights"])
        for _ in range(10):
            await asyncio.sleep(0)
        assert not request.done() and await engine.is_sleeping()
        await (engine.resume_generation() if how == "pause" else engine.wake_up(["kv_cache"]))
        assert len(await request) == 1 and not await engine.is_sleeping()

    asyncio.run(asyncio.wait_for(run(), 60))
