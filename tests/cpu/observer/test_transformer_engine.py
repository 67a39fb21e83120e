"""The stand-in for Transformer Engine, against torch's own layers."""

import importlib
import importlib.metadata
import importlib.util
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn import functional

from qualification.probes.observer.stand_ins import packages
from support.libraries import refusal_of, standing_in


@pytest.fixture
def watched(tmp_path):
    with standing_in(tmp_path / "events") as watched:
        yield watched


@pytest.fixture
def te(watched):
    return importlib.import_module("transformer_engine.pytorch")


def drawn(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).requires_grad_() for shape in shapes]


def assert_same_with_gradients(actual, expected, inputs):
    torch.testing.assert_close(actual, expected)
    slope = torch.linspace(-1, 1, actual.numel()).view(actual.shape)
    gradients = [torch.autograd.grad(value, inputs, slope) for value in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def offsets(*lengths):
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)


def test_every_name_that_a_stand_in_lists_can_be_imported(watched):
    listed = [pair for package in packages.PACKAGES.values() for pair in package.modules.items()]
    assert all(hasattr(importlib.import_module(module), name) for module, names in listed for name in names)


def test_a_library_that_only_looks_for_it_does_not_find_it(watched):
    assert importlib.util.find_spec("vllm") and not importlib.util.find_spec("transformer_engine")
    assert not list(importlib.metadata.distributions(name="transformer-engine"))
    version = importlib.import_module("transformer_engine").__version__
    assert importlib.metadata.version("transformer-engine") == version


@pytest.mark.parametrize("kind", ["LayerNorm", "RMSNorm"])
@pytest.mark.parametrize("is_zero_centered", [False, True])
def test_a_norm_and_a_linear_layer_are_torchs(te, kind, is_zero_centered):
    layer = te.LayerNormLinear(6, 4, 0.1, normalization=kind, zero_centered_gamma=is_zero_centered)
    alone = getattr(te, kind)(6, 0.1, zero_centered_gamma=is_zero_centered)
    assert layer.layer_norm_weight.eq(not is_zero_centered).all() and alone.weight.equal(layer.layer_norm_weight)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    alone.weight, alone.bias = layer.layer_norm_weight, layer.layer_norm_bias
    (given,) = drawn((3, 2, 6))

    def normed():
        scale = layer.layer_norm_weight + is_zero_centered
        if kind == "RMSNorm":
            return functional.rms_norm(given, [6], scale, 0.1)
        return functional.layer_norm(given, [6], scale, layer.layer_norm_bias, 0.1)

    assert_same_with_gradients(alone(given), normed(), [given, alone.weight])
    expected = functional.linear(normed(), layer.weight, layer.bias)
    assert_same_with_gradients(layer(given), expected, [given, *layer.parameters()])


def test_a_fused_gradient_is_added_to_the_buffer_and_the_plain_one_is_of_no_use(te):
    layer, (given,) = te.Linear(6, 4, fuse_wgrad_accumulation=True), drawn((3, 2, 6))
    layer.weight.main_grad, layer.weight.grad_added_to_main_grad = torch.ones(4, 6), False
    inputs = [given, layer.bias, layer.weight]
    *expected, of_weight = torch.autograd.grad(
        functional.linear(given, layer.weight, layer.bias).square().sum(), inputs
    )
    layer(given).square().sum().backward()
    torch.testing.assert_close([given.grad, layer.bias.grad, layer.weight.main_grad], [*expected, of_weight + 1])
    assert layer.weight.grad_added_to_main_grad and layer.weight.grad.isnan().all()


@pytest.mark.parametrize("divides_sequence", [False, True])
def test_a_column_and_a_row_on_two_ranks_are_two_whole_layers(te, divides_sequence):
    given, first, second, bias = whole = drawn((4, 2, 6), (8, 6), (6, 8), (6,))
    expected = functional.linear(functional.linear(given, first).tanh(), second, bias)
    gradients, store = torch.autograd.grad(expected.square().sum(), whole), torch.distributed.HashStore()

    def on_rank(rank):
        def own(tensor):
            return tensor.chunk(2)[rank] if divides_sequence else tensor

        shared = {"tp_group": torch.distributed.ProcessGroupGloo(store, rank, 2), "sequence_parallel": divides_sequence}
        column = te.Linear(6, 8, bias=False, parallel_mode="column", **shared)
        row = te.Linear(8, 6, parallel_mode="row", **shared)
        column.weight.data, row.weight.data = first.data.chunk(2)[rank], second.data.chunk(2, 1)[rank]
        row.bias.data, part = bias.data, own(given).detach().requires_grad_()
        output = row.forward(column.forward(part).tanh())
        output.square().sum().backward()
        torch.testing.assert_close(
            [output, part.grad, column.weight.grad, row.weight.grad],
            [own(expected), own(gradients[0]), gradients[1].chunk(2)[rank], gradients[2].chunk(2, 1)[rank]],
            atol=1e-3,
            rtol=1e-4,
        )
        return column.weight.partition_dim, row.weight.partition_dim, row.bias.sequence_parallel

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(on_rank, range(2))) == [(0, 1, divides_sequence)] * 2


def attended(q, k, v, **options):
    """One sequence, of tokens, heads and a head's width."""
    heads_first = (part.transpose(0, 1) for part in (q, k, v))
    return functional.scaled_dot_product_attention(*heads_first, enable_gqa=True, **options).transpose(0, 1).flatten(1)


def test_packed_sequences_see_only_themselves_and_not_the_padding_between_them(te):
    q, k, v = inputs = drawn((9, 4, 8), (9, 2, 8), (9, 2, 8))
    lengths = dict.fromkeys(("cu_seqlens_q", "cu_seqlens_kv"), offsets(3, 4))
    places = dict.fromkeys(("cu_seqlens_q_padded", "cu_seqlens_kv_padded"), offsets(4, 5))
    attention = te.DotProductAttention(4, 8, 2, qkv_format="thd", attn_mask_type="padding_causal")
    first, second = (attended(q[part], k[part], v[part], is_causal=True) for part in (slice(0, 3), slice(4, 8)))
    expected = torch.cat([first, torch.zeros(1, 32), second, torch.zeros(1, 32)])
    assert_same_with_gradients(attention(q, k, v, **lengths, **places), expected, inputs)
    with pytest.raises(RuntimeError, match="longer than max_seqlen"):
        attention(q, k, v, **lengths, max_seqlen_q=3)


def test_a_mask_counts_only_under_a_type_that_asks_for_one(te):
    q, k, v = drawn((5, 1, 4, 8), (5, 1, 2, 8), (5, 1, 2, 8))
    hidden, attention = torch.tensor([True, False, False, False, False]).view(1, 1, 1, 5), te.DotProductAttention(4, 8)
    torch.testing.assert_close(attention(q, k, v, hidden)[:, 0], attended(q[:, 0], k[:, 0], v[:, 0], is_causal=True))
    masked = attention(q, k, v, hidden, attn_mask_type="padding_causal")[1:, 0]
    torch.testing.assert_close(masked, attended(q[1:, 0], k[1:, 0], v[1:, 0], is_causal=True))


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_positions_turn_pairs_of_channels_and_start_anew_in_each_sequence(te, interleaved):
    rotate = importlib.import_module("transformer_engine.pytorch.attention.rope").apply_rotary_pos_emb
    (given,), angles = drawn((5, 2, 6)), torch.arange(4.0)[:, None] * torch.tensor([1.0, 0.1])
    freqs = (angles.repeat_interleave(2, 1) if interleaved else angles.repeat(1, 2))[:, None, None]
    real, imaginary = ([0, 2], [1, 3]) if interleaved else ([0, 1], [2, 3])
    turned = torch.complex(given[..., real], given[..., imaginary]) * (1j * angles[[0, 1, 0, 1, 2], None]).exp()
    expected = given.clone()
    expected[..., real], expected[..., imaginary] = turned.real, turned.imag
    packed = rotate(given, freqs, "thd", interleaved=interleaved, cu_seqlens=offsets(2, 3))
    assert_same_with_gradients(packed, expected, [given])
    torch.testing.assert_close(rotate(given[2:, None], freqs, interleaved=interleaved)[:, 0], expected[2:])


@pytest.mark.parametrize(("decouples", "oracle"), [(True, torch.optim.AdamW), (False, torch.optim.Adam)])
def test_the_fused_adam_is_torchs_also_across_a_save(te, decouples, oracle):
    (ours,), (theirs,), settings = drawn((7,)), drawn((7,)), {"lr": 0.1, "weight_decay": 0.2, "betas": (0.8, 0.9)}
    saved, expected = None, oracle([theirs], **settings)
    for step in range(3):
        fused = te.optimizers.FusedAdam([ours], adam_w_mode=decouples, **settings)
        if saved:
            fused.load_state_dict(saved)
        ours.grad = theirs.grad = torch.linspace(-1, step, 7)
        fused.step()
        expected.step()
        saved = fused.state_dict()
    torch.testing.assert_close(ours, theirs)
    assert saved["param_groups"][0]["step"] == 3 and set(saved["state"][0]) == {"exp_avg", "exp_avg_sq"}


def test_the_kernels_that_clip(te):
    apply, overflow = te.optimizers.multi_tensor_applier, torch.zeros(1)
    gradients = [torch.tensor([3.0]), torch.tensor([0.0, 4.0])]
    assert apply(te.optimizers.multi_tensor_l2norm, overflow, [gradients], False)[0].tolist() == [5.0]
    apply(te.optimizers.multi_tensor_scale, overflow, [gradients, gradients], 0.5)
    assert torch.cat([*gradients, overflow]).tolist() == [1.5, 0.0, 2.0, 0.0]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda te: te.fp8_autocast(enabled=True), "FP8"),
        (lambda te: te.GroupedLinear(2, 4, 4), "GroupedLinear"),
        (lambda te: te.Linear(4, 4, delay_wgrad_compute=True), "delay_wgrad_compute"),
        (lambda te: te.DotProductAttention(4, 8, cp_group=object()), "cp_group"),
        (lambda te: te.optimizers.FusedAdam(drawn((2,)), master_weights=True), "master_weights"),
    ],
)
def test_what_it_lacks_is_refused(te, call, words):
    assert words in refusal_of(lambda: call(te))
