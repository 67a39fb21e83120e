"""The stand-in for flash-attn, against loops in float64 that follow its documentation."""

import importlib
import importlib.metadata
import itertools
import math
import sys

import pytest
import torch

from qualification.probes.observer.stand_ins.flash_attn.modules import MODULES
from support.libraries import refusal_of, standing_in

# The result is rounded to float16 once.
ROUNDING = {"rtol": 2e-3, "atol": 1e-3, "check_dtype": False}


@pytest.fixture
def watched(tmp_path):
    with standing_in(tmp_path / "events") as watched:
        yield watched


@pytest.fixture
def flash(watched):
    return importlib.import_module("flash_attn")


def drawn(*shapes, dtype=torch.float16):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(dtype).requires_grad_() for shape in shapes]


def starts(*lengths):
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)


def assert_same_with_gradients(actual, expected, inputs, **tolerance):
    torch.testing.assert_close(actual, expected, **tolerance)
    slope = torch.linspace(-1, 1, actual.numel()).view(actual.shape).to(actual.dtype)
    gradients = [torch.autograd.grad(value, inputs, slope.to(value.dtype)) for value in (actual, expected)]
    torch.testing.assert_close(*gradients, **tolerance)


def attended(q, k, v, causal=False, window_size=(-1, -1), softcap=0.0, softmax_scale=None):
    """One sequence. Each tensor is of tokens, heads and a head's width."""
    q, k, v = q.double(), k.double(), v.double()
    output, (left, right) = torch.zeros_like(q), window_size
    for place, head in itertools.product(range(len(q)), range(q.shape[1])):
        own, shared = place + len(k) - len(q), head // (q.shape[1] // k.shape[1])
        weights = {}
        for other in range(len(k)):
            if (causal and other > own) or 0 <= left < own - other or 0 <= right < other - own:
                continue
            score = q[place, head].dot(k[other, shared]) * (softmax_scale or 1 / math.sqrt(q.shape[2]))
            weights[other] = (softcap * (score / softcap).tanh() if softcap else score).exp()
        for other, weight in weights.items():
            output[place, head] += weight / sum(weights.values()) * v[other, shared]
    return output


@pytest.mark.parametrize(
    ("queries", "keys", "key_heads", "options"),
    [
        (4, 4, 4, {}),
        (4, 4, 2, {"causal": True}),
        (2, 5, 1, {"causal": True}),
        (5, 2, 2, {"causal": True}),
        (5, 5, 2, {"causal": True, "window_size": (1, 1)}),
        (3, 6, 2, {"window_size": (2, 1)}),
        (4, 4, 2, {"window_size": (-1, 1), "softcap": 1.5, "softmax_scale": 0.7}),
    ],
)
def test_attention(flash, queries, keys, key_heads, options):
    inputs = drawn((2, queries, 4, 8), (2, keys, key_heads, 8), (2, keys, key_heads, 8))
    expected = torch.stack([attended(*row, **options) for row in zip(*inputs, strict=True)])
    actual = flash.flash_attn_func(*inputs, **options)
    assert actual.dtype == torch.float16
    assert_same_with_gradients(actual, expected, inputs, **ROUNDING)


def test_packed_sequences_see_only_themselves(flash):
    asking, asked, options = (3, 0, 1, 2), (3, 1, 4, 0), {"causal": True, "window_size": (2, -1), "softcap": 2.0}
    q, k, v = inputs = drawn((6, 4, 8), (8, 2, 8), (8, 2, 8))
    parts = zip(q.split(asking), k.split(asked), v.split(asked), strict=True)
    expected = torch.cat([attended(*part, **options) for part in parts])
    actual = flash.flash_attn_varlen_func(*inputs, starts(*asking), starts(*asked), 3, 4, **options)
    assert_same_with_gradients(actual, expected, inputs, **ROUNDING)


def test_queries_keys_and_values_may_come_in_one_tensor(flash):
    (qkv,) = drawn((1, 4, 3, 2, 8))
    q, kv, bounds = qkv[:, :, 0], qkv[:, :, 1:], starts(4)
    expected = attended(*qkv[0].unbind(1), causal=True)
    for actual in (
        flash.flash_attn_qkvpacked_func(qkv, 0.0, None, True)[0],
        flash.flash_attn_kvpacked_func(q, kv, causal=True)[0],
        flash.flash_attn_varlen_qkvpacked_func(qkv[0], bounds, 4, causal=True),
        flash.flash_attn_varlen_kvpacked_func(q[0], kv[0], bounds, bounds, 4, 4, causal=True),
    ):
        torch.testing.assert_close(actual, expected, **ROUNDING)


def test_dropout_drops_weights_and_scales_the_rest(flash):
    q, v = torch.zeros(1, 32, 1, 32).half(), torch.eye(32).view(1, 32, 1, 32).half()
    torch.manual_seed(0)
    weights = flash.flash_attn_func(q, q, v, dropout_p=0.5)
    assert set(weights.flatten().tolist()) == {0, 2 / 32} and 0.4 < (weights == 0).float().mean() < 0.6


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda q: {"q": q.float()}, "fp16 and bf16"),
        (lambda q: {"k": q.bfloat16()}, "one dtype"),
        (lambda q: {"v": q[..., :4]}, "shapes"),
        (lambda q: dict.fromkeys("kv", q[:, :3]), "as many heads"),
        (lambda q: dict.fromkeys("qkv", q.repeat(1, 1, 33)), "at most 256"),
        (lambda q: {"dropout_p": 0.1, "softcap": 30.0}, "soft cap"),
        (lambda q: {"cu_seqlens_q": starts(2, 3).long()}, "int32"),
        (lambda q: {"cu_seqlens_k": starts(3, 3)}, "do not divide"),
        (lambda q: {"cu_seqlens_k": starts(1, 1, 3)}, "has 3"),
        (lambda q: {"max_seqlen_q": 2}, "longer than max_seqlen"),
    ],
)
def test_what_the_kernel_would_not_take_is_the_programs_error(flash, change, words):
    (q,) = drawn((5, 4, 8))
    bounds = {"cu_seqlens_q": starts(2, 3), "cu_seqlens_k": starts(2, 3), "max_seqlen_q": 3, "max_seqlen_k": 3}
    healthy = {"q": q, "k": q, "v": q, **bounds}
    assert flash.flash_attn_varlen_func(**healthy).shape == q.shape
    with pytest.raises(RuntimeError, match=words):
        flash.flash_attn_varlen_func(**healthy | change(q))


@pytest.mark.parametrize(
    ("function", "option", "on", "off"),
    [
        ("rows", "alibi_slopes", torch.ones(2), None),
        ("rows", "return_attn_probs", True, False),
        ("packed", "alibi_slopes", torch.ones(2), None),
        ("packed", "return_attn_probs", True, False),
        ("packed", "block_table", torch.zeros(1, 1), None),
        ("loss", "precomputed_lse", torch.zeros(2), None),
        ("rotary", "cu_seqlens", starts(3), None),
        ("rotary", "seqlen_offsets", torch.zeros(1), 0),
    ],
)
def test_an_option_that_is_not_implemented_is_refused(flash, function, option, on, off):
    q, table = drawn((1, 3, 2, 8), (3, 4))
    call = {
        "rows": lambda **given: flash.flash_attn_func(q, q, q, **given),
        "packed": lambda **given: flash.flash_attn_varlen_func(*[q[0]] * 3, starts(3), starts(3), 3, 3, **given),
        "loss": lambda **given: flash.losses.cross_entropy.CrossEntropyLoss()(q[0, 0], torch.tensor([1, 2]), **given),
        "rotary": lambda **given: flash.layers.rotary.apply_rotary_emb(q, table, table, **given),
    }[function]
    assert call(**{option: off}).isfinite().all()
    assert option.replace("seqlen_offsets", "offset") in refusal_of(lambda: call(**{option: on}))


def test_attention_over_a_cache_can_be_imported_and_not_called(flash):
    assert "flash_attn_with_kvcache" in refusal_of(flash.flash_attn_with_kvcache)


def test_padding_is_taken_out_and_put_back(flash):
    (rows,) = drawn((3, 4, 2))
    mask = torch.tensor([[0, 1, 1, 0], [1, 1, 1, 0], [0, 0, 0, 0]])
    tokens, places, bounds, longest, used = flash.bert_padding.unpad_input(rows, mask)
    assert torch.equal(tokens, torch.cat([rows[0, 1:3], rows[1, :3]])) and bounds.dtype == torch.int32
    assert (places.tolist(), bounds.tolist(), longest, used.tolist()) == ([1, 2, 4, 5, 6], [0, 2, 5, 5], 3, [2, 3, 0])
    assert_same_with_gradients(flash.bert_padding.pad_input(tokens, places, 3, 4), rows * mask[..., None], rows)

    spare = torch.tensor([[0, 0, 0, 1], [0, 0, 0, 0], [1, 0, 0, 0]])
    _, _, bounds, _, used = flash.bert_padding.unpad_input(rows, mask, spare)
    assert (bounds.tolist(), used.tolist()) == ([0, 3, 6, 7], [2, 3, 0])
    with pytest.raises(AssertionError, match="dimension"):
        flash.bert_padding.unpad_input(rows[..., 0], mask)


def row_losses(logits, labels, label_smoothing=0.0, logit_scale=1.0, lse_square_scale=0.0, ignore_index=-100):
    found = []
    for row, label in zip(logits.double() * logit_scale, labels, strict=True):
        normaliser = row.exp().sum().log()
        if label == ignore_index:
            found.append(torch.zeros(2, dtype=torch.float64))
            continue
        shares = [label_smoothing / len(row) + (1 - label_smoothing) * (token == label) for token in range(len(row))]
        penalty = lse_square_scale * normaliser**2
        found.append(
            torch.stack([penalty + sum(a * (normaliser - b) for a, b in zip(shares, row, strict=True)), penalty])
        )
    return torch.stack(found).unbind(1)


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        ([0, -100, 5], {}),
        ([0, 2, 5], {"ignore_index": 2, "lse_square_scale": 0.1}),
        ([3, -100, 1], {"label_smoothing": 0.2, "logit_scale": 0.5, "lse_square_scale": 0.01}),
    ],
)
def test_cross_entropy(flash, labels, options):
    (logits,) = drawn((3, 6))
    expected, expected_penalties = row_losses(logits, labels, **options)
    losses, penalties = flash.ops.triton.cross_entropy.cross_entropy_loss(logits, torch.tensor(labels), **options)
    assert losses.dtype == torch.float32 and not penalties.requires_grad
    torch.testing.assert_close(penalties, expected_penalties.float())
    for reduction, share in (("mean", 1 / 2), ("sum", 1)):
        layer = flash.losses.cross_entropy.CrossEntropyLoss(reduction=reduction, return_z_loss=True, **options)
        totals = (share * expected.sum().float(), share * expected_penalties.sum().float())
        torch.testing.assert_close(layer(logits, torch.tensor(labels)), totals)
    assert_same_with_gradients(losses, expected, logits, **ROUNDING)


@pytest.mark.parametrize("label", [6, -1])
def test_a_label_outside_the_vocabulary_costs_nothing_and_has_a_gradient(flash, label):
    (logits,) = drawn((1, 6), dtype=torch.float32)
    losses, _ = flash.ops.triton.cross_entropy.cross_entropy_loss(logits, torch.tensor([label]))
    assert losses.tolist() == [0]
    torch.testing.assert_close(torch.autograd.grad(losses, logits)[0], logits.exp() / logits.exp().sum())


@pytest.mark.parametrize("in_place", [False, True])
def test_a_backward_pass_in_place_spoils_what_else_was_computed_from_the_logits(flash, in_place):
    (weights,) = drawn((3, 6), dtype=torch.float32)
    labels, logits = [0, 2, 5], weights * 1
    penalty = logits.square().sum()
    options = {"logit_scale": 0.5, "inplace_backward": in_place}
    losses, _ = flash.ops.triton.cross_entropy.cross_entropy_loss(logits, torch.tensor(labels), **options)
    (losses.sum() + penalty).backward()
    (of_losses,) = torch.autograd.grad(row_losses(weights, labels, logit_scale=0.5)[0].sum(), weights)
    left = of_losses if in_place else weights
    torch.testing.assert_close((logits, weights.grad), (left, of_losses + 2 * left))


def test_a_vocabulary_that_is_split_among_ranks_is_refused(flash, monkeypatch):
    monkeypatch.setattr(torch.distributed, "get_world_size", len)
    loss, (logits,), labels = flash.ops.triton.cross_entropy.cross_entropy_loss, drawn((1, 6)), torch.tensor([1])
    torch.testing.assert_close(loss(logits, labels, process_group=[0])[0], row_losses(logits, [1])[0].float())
    assert "split among ranks" in refusal_of(lambda: loss(logits, labels, process_group=[0, 1]))


@pytest.mark.parametrize(("interleaved", "inplace"), [(False, False), (True, False), (False, True)])
def test_rotary_positions(flash, interleaved, inplace):
    x, angles = drawn((2, 3, 2, 6), (5, 2), dtype=torch.float32)
    angles, given, expected = angles.detach(), x * 1, x.double()
    for place, pair in itertools.product(range(3), range(2)):
        first, second = (2 * pair, 2 * pair + 1) if interleaved else (pair, pair + 2)
        turned = torch.complex(x[:, place, :, first], x[:, place, :, second]) * (1j * angles[place + 1, pair]).exp()
        expected[:, place, :, first], expected[:, place, :, second] = turned.real, turned.imag
    actual = flash.layers.rotary.apply_rotary_emb(given, angles.cos(), angles.sin(), interleaved, inplace, 1)
    assert (actual is given) == inplace
    assert_same_with_gradients(actual, expected.float(), x)


def test_it_looks_installed_with_just_the_names_of_its_table(watched, flash):
    assert importlib.metadata.version("flash-attn") == flash.__version__
    assert all(callable(getattr(importlib.import_module(module), n)) for module in MODULES for n in MODULES[module])
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("flash_attn.ops.fused_dense")
    with pytest.raises(AttributeError, match="qualify's stand-in for flash_attn has no other_func"):
        _ = flash.other_func
    assert "flash-attn" not in [event["name"] for event in watched.events("stand_in")]
    flash.flash_attn_func(*drawn(*[(1, 2, 1, 8)] * 3))
    assert "flash-attn" in [event["name"] for event in watched.events("stand_in")]
    watched.observer.stop()
    assert "flash_attn" not in sys.modules and importlib.util.find_spec("flash_attn") is None
