"""The modules of Transformer Engine that Megatron imports, and where each of their names is defined."""

from __future__ import annotations

from ..gaps import refused

VERSION = "2.16.1"
_PYTORCH = "transformer_engine.pytorch"


def _from(home: str, *names: str) -> dict[str, str]:
    return dict.fromkeys(names, f"transformer_engine.{home}")


_LOW_PRECISION = {**_from("precision", "fp8_autocast", "fp8_model_init"), **refused("quantized_model_init")}
_RECIPES = ("DelayedScaling", "Float8BlockScaling", "Float8CurrentScaling", "MXFP8BlockScaling", "NVFP4BlockScaling")

MODULES = {
    "transformer_engine.common.recipe": {**refused(*_RECIPES, "CustomRecipe"), **_from("precision", "Format")},
    _PYTORCH: {
        **_from("linear", "Linear", "LayerNormLinear"),
        **_from("norms", "LayerNorm", "RMSNorm"),
        **_from("attention", "DotProductAttention"),
        **_LOW_PRECISION,
        **refused("GroupedLinear", "LayerNormMLP", "TransformerLayer", "MultiheadAttention"),
        **refused("Fp8Padding", "Fp8Unpadding", "make_graphed_callables"),
    },
    f"{_PYTORCH}.attention.rope": {
        **_from("rotary", "apply_rotary_pos_emb"),
        **refused("apply_fused_qkv_rotary_pos_emb"),
    },
    f"{_PYTORCH}.cross_entropy": refused("parallel_cross_entropy"),
    f"{_PYTORCH}.distributed": refused("CudaRNGStatesTracker", "checkpoint", "activation_recompute_forward"),
    f"{_PYTORCH}.float8_tensor": refused("Float8Tensor"),
    f"{_PYTORCH}.fp8": {**_LOW_PRECISION, **_from("precision", "FP8GlobalStateManager")},
    f"{_PYTORCH}.module.base": {
        **_from("base", "TransformerEngineBaseModule"),
        **_from("products", "get_dummy_wgrad"),
        **refused("initialize_ub"),
    },
    f"{_PYTORCH}.ops": refused(
        *("Sequential", "FusibleOperation", "SwiGLU", "GEGLU", "ReGLU", "GELU", "ReLU", "SiLU"),
    ),
    f"{_PYTORCH}.optimizers": {
        **_from("optimizers", "FusedAdam", "multi_tensor_applier", "multi_tensor_l2norm", "multi_tensor_scale"),
        **refused("FusedSGD"),
    },
    f"{_PYTORCH}.permutation": refused(
        *("moe_permute", "moe_permute_with_probs", "moe_unpermute"),
        *("moe_sort_chunks_by_index", "moe_sort_chunks_by_index_with_probs"),
    ),
    f"{_PYTORCH}.router": refused(
        "fused_compute_score_for_moe_aux_loss", "fused_moe_aux_loss", "fused_topk_with_score_function"
    ),
    f"{_PYTORCH}.tensor": refused("QuantizedTensor"),
}

# Apex builds this extension, and Megatron's own layers do not start without it.
APEX_MODULES = {"fused_weight_gradient_mlp_cuda": _from("products", "wgrad_gemm_accum_fp32", "wgrad_gemm_accum_fp16")}
