"""Users' losses, called in their interpreter and held against the oracle."""

import pytest

from support.project import ROOT, Project, table

LOSSES = """
import os
import torch

def logprobs(batch, key):
    return torch.log_softmax(batch[key] / batch["temperature"], -1).gather(-1, batch["tokens"][..., None])[..., 0]

def terms(batch, low=0.2, high=0.2):
    ratio = (logprobs(batch, "logits") - batch["rollout_logprobs"]).exp()
    return -torch.min(ratio * batch["advantages"], ratio.clamp(1 - low, 1 + high) * batch["advantages"]) * batch["mask"]

def sound(batch, **clips):
    return (terms(batch, **clips).sum(1) / batch["mask"].sum(1).clamp(min=1)).mean()

def in_double(batch):
    return sound({k: v.double() if torch.is_tensor(v) and v.is_floating_point() else v for k, v in batch.items()})

def with_metrics(batch): return sound(batch), {"clipped": 0}
def asymmetric(batch): return sound(batch, high=0.28)
def near_miss(batch): return sound(batch, low=0.199)
def per_token(batch): return terms(batch).sum() / batch["mask"].sum().clamp(min=1)
def scaled(batch): return sound(batch) * 1.001
def detached(batch): return sound(batch).detach()
def offset(batch): return sound(batch) + 0.01
def by_width(batch): return sound(batch) * (1 + (batch["mask"].shape[1] == 8))
def unguarded(batch): return (terms(batch).sum(1) / batch["mask"].sum(1)).mean()
def unreduced(batch): return terms(batch)
def raises(batch): return batch["returns"]
def exits(batch): os._exit(0)

def as_float(batch): return sound(batch | {"logits": batch["logits"].float()})

def log_of_softmax(batch):
    return sound(batch | {"logits": (batch["logits"] / batch["temperature"]).softmax(-1).log(), "temperature": 1.0})

def entropy(batch, logarithm=lambda scores: scores.log_softmax(-1).clamp(min=-1e30)):
    scores = batch["logits"] / batch["temperature"]
    return -(scores.softmax(-1) * logarithm(scores)).sum(-1)

def naive_entropy(batch): return entropy(batch, lambda scores: scores.softmax(-1).log())

def unguarded_entropy(batch): return entropy(batch, lambda scores: scores.log_softmax(-1))

def kl(batch, keys=("old_logits", "logits"), floor=-1e30):
    p, q = ((batch[key] / batch["temperature"]).log_softmax(-1).clamp(min=floor) for key in keys)
    return (p.exp() * (p - q)).sum(-1)

def unguarded_kl(batch): return kl(batch, floor=-torch.inf)
def reverse_kl(batch): return kl(batch, ("logits", "old_logits"))

def nan_in_backward(batch):
    p, q = ((batch[key] / batch["temperature"]).log_softmax(-1) for key in ("logits", "old_logits"))
    return torch.where(p.isfinite(), p.exp() * (p - q), 0.0).sum(-1)

def by_one_hot(batch):
    scores = (batch["logits"] / batch["temperature"]).log_softmax(-1)
    return sound(batch) + 0 * (scores * torch.eye(scores.shape[-1])[batch["tokens"]]).sum()

def k3(d): return (-d).exp() - 1 + d
def gap(batch): return (batch["logprobs"] - batch["ref_logprobs"]) * batch["mask"]
def masked_first(batch): return k3(gap(batch))
def masked_last(batch): return k3(batch["logprobs"] - batch["ref_logprobs"]) * batch["mask"]
def capped_first(batch): return k3(gap(batch).clamp(-20, 20)).clamp(max=10)
def capped_last(batch): return k3(gap(batch)).clamp(max=10)

def gae(batch, skips=False, total=None):
    result = torch.zeros_like(batch["values"])
    for row, length in enumerate(batch["lengths"]):
        kept = [t for t in range(length) if batch["mask"][row, t] or not skips]
        values = batch["values"][row, kept]
        deltas = torch.cat([values[1:], batch["rewards"][row, None]])[: len(kept)] - values
        steps = torch.arange(len(kept))
        weights = (0.95 ** (steps - steps[:, None]).clamp(min=0)).triu()
        result[row, kept] = total(deltas, 0.95**steps) if total else weights @ deltas
    return result

def skipping(batch): return gae(batch, skips=True)
def by_powers(batch): return gae(batch, total=lambda deltas, powers: (deltas * powers).flip(0).cumsum(0).flip(0) / powers)

def textbook(batch):
    rewards = batch["rewards"]
    return (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-6)
"""
CASES = {
    "sound": ({}, "ok", "beside a threshold"),
    "in_double": ({}, "ok", "value and gradient"),
    "with_metrics": ({}, "ok", "value and gradient"),
    "asymmetric:stated": ({"parameters": {"clip_high": 0.28}}, "ok", "clip_high = 0.28"),
    "per_token:stated": ({"reduction": "token-mean"}, "ok", "token-mean"),
    "scaled:tolerated": ({"tolerance": 0.01}, "tolerance", "0.01"),
    "asymmetric": ({}, "wrong-gradient", "clip_high = 0.28"),
    "near_miss": ({}, "wrong-gradient", "beside a threshold"),
    "per_token": ({}, "wrong-gradient", "this is the per-token mean"),
    "scaled": ({}, "wrong-gradient", "1.001 times as large"),
    "detached": ({}, "wrong-gradient", "no gradient reaches"),
    "offset": ({}, "wrong-value", "its gradient is right"),
    "by_width": ({}, "not-invariant", "padding"),
    "unguarded": ({}, "not-finite", "fully masked"),
    "unreduced": ({}, "bad-result", "another shape"),
    "raises": ({}, "crashed", "raised an error"),
    "exits": ({}, "crashed", "ended the process"),
    "absent": ({}, "crashed", "exited with status 1"),
    "sound:unreachable": ({"parameters": {"clip": 1e9}}, "branch-unreached", "no case reached"),
    "log_of_softmax": ({}, "not-finite", "NaN"),
    "as_float": ({"dtype": "bfloat16"}, "ok", "given bfloat16"),
    "sound:narrow": ({"dtype": "bfloat16"}, "wrong-gradient", "convert the input to float32"),
    "entropy": ({"definition": "entropy"}, "ok", "value and gradient"),
    "naive_entropy": ({"definition": "entropy"}, "not-finite", "NaN"),
    "unguarded_entropy": ({"definition": "entropy"}, "not-finite", "masked with -inf"),
    "kl": ({"definition": "categorical-kl"}, "ok", "value and gradient"),
    "unguarded_kl": ({"definition": "categorical-kl"}, "not-finite", "masked with -inf"),
    "reverse_kl": ({"definition": "categorical-kl", "parameters": {"reverse": True}}, "ok", "value and gradient"),
    "nan_in_backward": ({"definition": "categorical-kl", "parameters": {"reverse": True}}, "not-finite", "with -inf"),
    "by_one_hot": ({}, "not-finite", "masked with -inf"),
    "masked_first": ({"definition": "k3"}, "ok", "value and gradient"),
    "masked_last": ({"definition": "k3"}, "not-finite", "extreme values under the mask"),
    "capped_first": ({"definition": "k3", "parameters": {"clamp": 10}}, "ok", "value and gradient"),
    "capped_last": ({"definition": "k3", "parameters": {"clamp": 10}}, "not-finite", "beyond what float32"),
    "gae": ({"definition": "gae"}, "ok", "skip_masked = false"),
    "gae:stated": ({"definition": "gae", "parameters": {"skip_masked": True}}, "wrong-value", "skip_masked = false"),
    "skipping": ({"definition": "gae"}, "wrong-value", "equals gae with skip_masked = true"),
    "skipping:stated": ({"definition": "gae", "parameters": {"skip_masked": True}}, "ok", "skip_masked = true"),
    "by_powers": ({"definition": "gae"}, "not-finite", "so long"),
    "textbook": ({"definition": "group-advantages"}, "rounding-residue", "equal rewards"),
}
pytestmark = pytest.mark.xdist_group("objectives")


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("objectives"))
    project.write("losses.py", LOSSES)
    entries = {name: {"function": f"losses:{name.partition(':')[0]}", "definition": "ppo"} for name in CASES}
    project.ran = project.run("".join(table("[[objectives]]", name=n, **entries[n] | CASES[n][0]) for n in CASES))
    return project


@pytest.mark.parametrize("name", CASES)
def test_each_loss_gets_its_own_finding(judged, name):
    _, rule, words = CASES[name]
    assert words in judged.ran.only(f"objectives.{rule}", name)["message"]
    if rule in ("ok", "tolerance"):
        assert all(finding["verdict"] == "pass" for finding in judged.ran.findings if finding["name"] == name)


def test_verify_computes_the_oracle_again(judged):
    assert judged.verify().status == 1


@pytest.mark.slow
@pytest.mark.long
def test_the_reference_stack_meets_every_definition(project):
    ran = project.run("", "--stage", "objectives", "--strict")
    assert ran.status == 0 and len(ran.findings) == 18, ran


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"definition": "dpo"}, "did you mean"),
        ({"definition": "ppo", "parameters": {"clip_hi": 0.3}}, "clip_high"),
        ({"definition": "ppo", "parameters": {"clip": -1}}, "above 0"),
        ({}, "missing key `definition`"),
    ],
)
def test_a_bad_entry_is_refused(project, keys, complaint):
    ran = project.run(table("[[objectives]]", function="losses:sound", **keys))
    assert ran.status == 2 and complaint in ran.err


@pytest.mark.slow
@pytest.mark.long
def test_verls_real_losses_are_explained_and_then_qualified(project, verl):
    plans = [(ROOT / f"examples/verl/{name}.toml").read_text() for name in ("qualify", "as-named")]
    project.write("losses.py", (ROOT / "examples/verl/losses.py").read_text())
    both = plans[0].partition("[[waive]]")[0] + plans[1].replace('name = "', 'name = "named-')
    ran = project.run(both + "[[waive]]" + plans[0].partition("[[waive]]")[2], "--python", verl)
    for name in ("ppo", "dppo-tv", "dppo-kl"):
        assert (
            ran.only("objectives.ok", name)
            and "every token masked" in ran.only("objectives.not-finite", name)["message"]
        )
    said = {
        name: ran.only("objectives.wrong-gradient", f"named-{name}")["message"]
        for name in ("ppo", "dppo-tv", "dppo-kl")
    }
    assert 'dual_clip = 3, anchor = "old", reduction = "token-mean"' in said["ppo"]
    assert "Divergence PPO" in said["dppo-tv"] and "fit these cases too" in said["dppo-kl"]


@pytest.mark.slow
@pytest.mark.long
def test_every_objective_learns_and_a_flipped_loss_does_not(project):
    project.write("losses.py", LOSSES + "def backwards(batch): return -sound(batch)\n")
    plan = "".join(table("[[learning]]", reference=name, seeds=2) for name in ("ppo", "grpo", "dppo", "flow-dppo"))
    ran = project.run(plan + table("[[learning]]", reference="grpo", function="losses:backwards", seeds=2))
    assert len([finding for finding in ran.findings if finding["rule"] == "learning.ok"]) == 4, ran
    assert "With its sign flipped it does learn" in ran.only("learning.not-learnt", "losses:backwards")["hint"]
    assert (project.bundle / "report.html").read_text().count("<polyline") == 5 * 5
