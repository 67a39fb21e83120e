"""Transformers on the stand-in for flash-attn, against its own plain attention."""

import pytest
import torch

SHORT, LONG = [1, 6, 7], [1, 9, 8, 7, 6, 10]


@pytest.mark.parametrize(("kind", "settings"), [("Llama", {}), ("Mistral", {"sliding_window": 3})])
def test_padded_and_packed_rows_score_as_they_do_alone(watched, tmp_path, kind, settings):
    import transformers as hf  # It lists the installed packages once, so it has to come after the stand-in.

    from support.trainers import tiny_llama

    plain = tiny_llama.save(tmp_path / "model", kind, **settings)
    expected = torch.cat([plain(torch.tensor([row])).logits[0] for row in (SHORT, LONG)])
    options = {"dtype": torch.float16, "attn_implementation": "flash_attention_2"}
    model = hf.AutoModelForCausalLM.from_pretrained(tmp_path / "model", **options).cuda()
    ids = torch.tensor([[0, 0, 0, *SHORT], LONG])
    padded = model(ids, attention_mask=ids > 0).logits[ids > 0]
    positions = torch.tensor([[*range(len(SHORT)), *range(len(LONG))]])
    packed = model(torch.tensor([SHORT + LONG]), position_ids=positions, use_cache=False).logits[0]
    for actual in (padded, packed):
        torch.testing.assert_close(actual.float(), expected, atol=0.03, rtol=0)
    assert "flash-attn" in [event["name"] for event in watched.events("stand_in")]
