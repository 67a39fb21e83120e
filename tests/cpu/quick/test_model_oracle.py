"""The model's oracle against its own invariants and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qualification.checkpoints import llama
from qualification.stages.model import oracle


def close(actual, expected):
    """Worked values have six decimals."""
    assert_allclose(actual, expected, rtol=0, atol=1e-6)


def test_nanbeige_counts():
    config = {"vocab_size": 166144, "hidden_size": 3072, "intermediate_size": 10752, "num_hidden_layers": 22}
    config |= {"num_attention_heads": 48, "num_key_value_heads": 8, "head_dim": 128, "num_loops": 2}
    counts = llama.parameter_counts(config)
    assert counts == {"actor": 4_169_800_704, "critic": 3_659_409_408, "layers": 22, "visits": 44}
    assert counts["actor"] - llama.parameter_counts(config | {"num_hidden_layers": 21})["actor"] == 143_136_768
    assert llama.parameter_counts(config | {"tie_word_embeddings": True})["actor"] == 3_659_406_336


TINY = {"vocab_size": 7, "hidden_size": 6, "intermediate_size": 5, "num_hidden_layers": 1, "num_loops": 2}
TINY |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 4}
TOKENS = [3, 0, 6, 3]


@pytest.fixture(scope="module")
def weights():
    layer = {"self_attn.q_proj": (16, 6), "self_attn.k_proj": (8, 6), "self_attn.v_proj": (8, 6)}
    layer |= {"self_attn.o_proj": (6, 16), "mlp.gate_proj": (5, 6), "mlp.up_proj": (5, 6), "mlp.down_proj": (6, 5)}
    layer |= {"input_layernorm": (6,), "post_attention_layernorm": (6,)}
    shapes = {"model.embed_tokens": (7, 6), "model.norm": (6,), "lm_head": (7, 6)}
    shapes |= {f"model.layers.0.{name}": shape for name, shape in layer.items()}
    rng = np.random.default_rng(0)
    return {f"{name}.weight": 0.7 * rng.normal(size=shape) for name, shape in shapes.items()}


def test_model_is_causal_and_has_either_head(weights):
    logits = oracle.forward(TINY, weights, TOKENS)
    assert sum(weight.size for weight in weights.values()) == llama.parameter_counts(TINY)["actor"]
    close(oracle.forward(TINY, weights, TOKENS[:2]), logits[:2])
    close(oracle.forward(TINY, weights | {"output_layer.weight": weights["lm_head.weight"][2:3]}, TOKENS), logits[:, 2])
    copied = weights | {"lm_head.weight": weights["model.embed_tokens.weight"]}
    close(oracle.forward(TINY | {"tie_word_embeddings": True}, weights, TOKENS), oracle.forward(TINY, copied, TOKENS))


def test_second_loop_starts_from_the_normalised_first(weights):
    once = TINY | {"num_loops": 1}
    hidden = oracle.forward(once, weights | {"lm_head.weight": np.eye(6)}, TOKENS)
    chained = oracle.forward(once, weights | {"model.embed_tokens.weight": hidden}, np.arange(len(TOKENS)))
    close(oracle.forward(TINY, weights, TOKENS), chained)


def test_complex_step_matches_finite_differences(weights):
    rng = np.random.default_rng(1)
    direction = {name: rng.normal(size=weight.shape) for name, weight in weights.items()}

    def moved(step):
        return oracle.forward(TINY, {name: weights[name] + step * direction[name] for name in weights}, TOKENS)

    assert_allclose(moved(1e-30j).imag / 1e-30, (moved(1e-6) - moved(-1e-6)) / 2e-6, rtol=1e-6, atol=1e-7)


def test_rope_settings(weights):
    flat = oracle.forward(TINY | {"rope_theta": 5.0}, weights, TOKENS)
    assert not np.allclose(flat, oracle.forward(TINY, weights, TOKENS))
    assert_array_equal(flat, oracle.forward(TINY | {"rope_parameters": {"rope_theta": 5.0}}, weights, TOKENS))
    with pytest.raises(ValueError, match="rope_scaling"):
        oracle.forward(TINY | {"rope_scaling": {"rope_type": "yarn"}}, weights, TOKENS)
