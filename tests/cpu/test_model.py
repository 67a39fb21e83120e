"""The model stage: layouts, numerics, real weights and draft exports. The drill has the faulty modules."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from qualification.reference import tensor_files
from qualification.reference.config import TINY, ModelConfig
from qualification.reference.model import draft
from qualification.reference.model.transformer import Actor, initialise
from support.project import Project, table

CONFIG = json.loads(TINY.read_text())


def tiny_actor():
    initialise(actor := Actor(ModelConfig.load(TINY)), ModelConfig.load(TINY), 0)
    return actor


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("model"))
    weights = {name: tensor.detach() for name, tensor in tiny_actor().named_parameters()}
    for name, stored in {
        "whole": weights,
        "headless": {k: v for k, v in weights.items() if "lm_head" not in k},
    }.items():
        save_file(stored, project.write(f"{name}/config.json", json.dumps(CONFIG)).with_name("model.safetensors"))
    project.write(
        "tied.json", json.dumps(CONFIG | {"tie_word_embeddings": True, "num_loops": 3, "num_key_value_heads": 1})
    )
    project.write("biased.json", json.dumps(CONFIG | {"attention_bias": True}))
    project.write(
        "eager.py",
        """
        import torch
        from qualification.reference.config import ModelConfig
        from qualification.reference.model import Actor
        def build(config): return Actor(ModelConfig.from_dict(config), "cpu")
        """,
    )
    entries = {
        "whole": {"config": "whole", "expect": {"blob": project.git("hash-object", "whole/config.json"), "visits": 4}},
        "tied": {"config": "tied.json"},
        "nanbeige": {"reference": "nanbeige4.2-3b"},
        "headless": {"config": "headless"},
        "miscounted": {"config": "whole", "expect": {"actor": 1}},
        "other-blob": {"config": "whole", "expect": {"blob": "0000000"}},
        "biased": {"config": "biased.json"},
        "eager": {"config": "whole", "build": "eager:build"},
    }
    return project.run("".join(table("[[model]]", name=name, **keys) for name, keys in entries.items()))


@pytest.mark.xdist_group("model")
@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("whole", None),
        ("tied", None),
        ("nanbeige", None),
        ("headless", "checkpoint"),
        ("miscounted", "layout"),
        ("other-blob", "other-config"),
        ("biased", "unsupported"),
        ("eager", "allocated"),
    ],
)
def test_each_rule_trips_alone(judged, name, rule):
    assert [f["rule"] for f in judged.findings if f["name"] == name and f["rule"] != "model.visits-unseen"] == [
        f"model.{rule or 'ok'}"
    ]


@pytest.mark.xdist_group("model")
def test_nanbeige_has_its_published_size(judged):
    expected = "4,169,800,704 actor parameters, 3,659,409,408 critic parameters, 22 physical layers, 44 layer visits"
    assert expected in judged.only("model.ok", "nanbeige")["message"]


def test_our_safetensors_are_the_librarys(tmp_path):
    tensors = {"a": torch.randn(3, 2).T, "b": torch.randn(5).bfloat16()}
    tensor_files.write(tmp_path / "ours", tensors)
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, tmp_path / "theirs")
    for found in (load_file(tmp_path / "ours"), dict(tensor_files.read(tmp_path / "theirs"))):
        assert found.keys() == tensors.keys() and all(found[name].equal(tensors[name]) for name in tensors)


class TestDraft:
    PLAN = table("[[model]]", draft="run")
    SEQUENCES = (draft.DraftSequence(0, [4, 2, 9], [0, 1, 0], ["1"]), draft.DraftSequence(1, [6, 3], [1, 0], []))
    BYTES = (13 + 2) * 24 * 4

    @pytest.fixture
    def export(self, project):
        (own := draft.Round(tiny_actor(), project.root / "run", 0, "1", "digest", self.BYTES)).add(self.SEQUENCES)
        return own

    def test_the_budget_is_exact_to_the_byte(self, project, export):
        assert project.run(self.PLAN + f"draft_budget = {self.BYTES}").status == 0
        assert project.run(self.PLAN + f"draft_budget = {self.BYTES - 1}").trouble == {"model.draft-contract": "fail"}
        with pytest.raises(ValueError, match="budget"):
            export.add(self.SEQUENCES)

    @pytest.mark.parametrize(
        ("old", "new"),
        [
            ('"target_token_id": 9', '"target_token_id": 2'),
            ('"packed_position": 3', '"packed_position": 0'),
            ('"head_source_version": "1"', '"head_source_version": "2"'),
            ('"round_id": 0', '"round_id": false'),
            ('"byte_count": 192', '"byte_count": 193'),
            ('"payload_ref": "', '"payload_ref": "../round-0/'),
            ('"loss_mask": [1, 0]', '"loss_mask": [1, 1]'),
        ],
    )
    def test_a_breach_fails(self, project, export, old, new):
        manifest = export.folder / "batch-0000.json"
        manifest.write_text(manifest.read_text().replace(old, new))
        assert project.run(self.PLAN).trouble == {"model.draft-contract": "fail"}

    def test_leftovers_fail_and_nothing_is_incomplete(self, project, export):
        manifest = export.folder / "batch-0000.json"
        manifest.write_text(manifest.read_text().replace('"ready": true', '"ready": false'))
        assert project.run(self.PLAN).trouble == {"model.draft-not-ready": "warn", "model.draft-empty": "incomplete"}
        manifest.unlink()
        assert project.run(self.PLAN).trouble["model.draft-partial"] == "fail"

    def test_a_failed_export_leaves_the_earlier_batches_alone(self, export, monkeypatch):
        before, export.left = sorted(export.folder.iterdir()), 1 << 20
        monkeypatch.setattr(draft.storage, "write_json", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            export.add(self.SEQUENCES)
        assert sorted(export.folder.iterdir()) == before


@pytest.mark.slow
@pytest.mark.long
def test_real_weights_give_transformers_logits_and_its_own_modules_pass(project, frameworks, smollm):
    project.write(
        "theirs.py", "import transformers as t\ndef build(config): return t.LlamaForCausalLM(t.LlamaConfig(**config))\n"
    )
    plan = table("[[model]]", name="ours", config=smollm, transformers=True, expect={"actor": 134_515_008})
    ran = project.run(
        plan + table("[[model]]", name="theirs", config=smollm, build="theirs:build"), "--python", frameworks
    )
    assert (
        ran.status == 0 and "of the real weights against Transformers" in ran.only("model.ok", "ours")["message"]
    ), ran
