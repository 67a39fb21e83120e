"""The modules of flash-attn that trainers import, and where each of their names is defined."""

from __future__ import annotations

VERSION = "2.8.3"


def _from(home: str, *names: str) -> dict[str, str]:
    return dict.fromkeys(names, f"flash_attn.{home}")


_ATTENTION = _from(
    "attention",
    *("flash_attn_func", "flash_attn_qkvpacked_func", "flash_attn_kvpacked_func", "flash_attn_with_kvcache"),
    *("flash_attn_varlen_func", "flash_attn_varlen_qkvpacked_func", "flash_attn_varlen_kvpacked_func"),
)

MODULES = {
    "flash_attn": _ATTENTION,
    "flash_attn.flash_attn_interface": _ATTENTION,
    "flash_attn.bert_padding": _from(
        "padding", "index_first_axis", "index_put_first_axis", "pad_input", "unpad_input", "rearrange"
    ),
    "flash_attn.layers.rotary": _from("rotary", "apply_rotary_emb"),
    "flash_attn.losses.cross_entropy": _from("cross_entropy", "CrossEntropyLoss"),
    "flash_attn.ops.triton.cross_entropy": _from("cross_entropy", "cross_entropy_loss"),
    "flash_attn.utils.distributed": _from("padding", "all_gather"),
}
