"""The recorders of draws and of trained tokens, and their checks, on real tensors in the test's own process.

Each habit is tried with a healthy trainer, and with faults that it must not hide.
"""

import copy

import pytest
import torch
from torch import nn

from qualification.checks import registry
from qualification.probes.observer.settings import TALLY_MODULUS
from qualification.probes.observer.tallies import tally
from support.in_process import observing
from support.policy import PAD, STOP, TEMPERATURE, WORDS, Loop, Policy, padded
from support.written import evidence, said, trouble

CHECKS = ("draws joined", "sampler's scores", "sampled tokens", "sampler's weights")


def judged(folder, loop):
    with observing(folder / "events") as watched:
        loop.run()
    results = registry.results(evidence(watched.history))
    results = {name: results[name] for name in CHECKS if name in results}
    return results, {rule: verdict for result in results.values() for rule, verdict in trouble(result).items()}


class Plain(Loop):
    pass


class DirectForward(Loop):
    def scores(self, ids, mask):
        return self.policy.forward(ids, mask)


class DirectForwardToSample(Loop):
    def next_scores(self, ids, mask):
        return self.policy.forward(ids, mask)[:, -1]


class OtherMethod(Loop):
    def scores(self, ids, mask):
        return self.policy.head(self.policy.hidden(ids, mask))


class Categorical(Loop):
    def draw(self, scores, ids):
        return torch.distributions.Categorical(logits=scores / TEMPERATURE).sample()


class RowByRow(Loop):
    def draw(self, scores, ids):
        return torch.cat([(row / TEMPERATURE).softmax(0).multinomial(1) for row in scores])


class Entropy(Loop):
    entropy = 0.01


class MuchEntropy(Loop):
    entropy = 0.05


class Bfloat16(Loop):
    dtype = torch.bfloat16


class FusedHead(Loop):
    def logprobs(self, ids, mask):
        head = self.policy.head
        scores = nn.functional.linear(self.policy(ids, mask, fused=True), head.weight, head.bias)
        return (scores[:, :-1] / self.temperature).log_softmax(2)


class FusedHeadBesideACopy(FusedHead):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.engine = copy.deepcopy(self.policy)

    def next_scores(self, ids, mask):
        self.engine.load_state_dict(self.policy.state_dict())
        return self.engine(ids, mask)[:, -1]


class WithoutLastToken(Loop):
    def logprobs(self, ids, mask):
        inputs = ids[:, :-1].where(mask[:, 1:].bool(), PAD)
        return (self.scores(inputs, mask[:, 1:]) / self.temperature).log_softmax(2)


class ValueHead(Loop):
    def next_scores(self, ids, mask):
        scores = self.scores(ids, mask)[:, -1]
        nn.Linear(WORDS, 1)(scores)
        return scores


class ShrinkingBatchWithCache(Loop):
    @torch.no_grad()
    def sample(self, prompts):
        (ids, mask), replies, live = padded(prompts, "left"), [[] for _ in prompts], torch.arange(len(prompts))
        for _ in range(7):
            drawn = self.draw(self.next_scores(ids, mask), ids)
            for row, token in zip(live.tolist(), drawn.tolist(), strict=True):
                replies[row].append(token)
            going = drawn != STOP
            live, ids, mask = live[going], drawn[going, None], nn.functional.pad(mask[going], (0, 1), value=1)
        return replies


class Table(nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = weight

    def forward(self, ids):
        return self.weight[ids]


class OtherKindOfTable(Loop):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.policy.words = Table(self.policy.words.weight)


HABITS = [
    OtherKindOfTable,
    Plain,
    DirectForward,
    DirectForwardToSample,
    OtherMethod,
    Categorical,
    RowByRow,
    Entropy,
    MuchEntropy,
    Bfloat16,
    FusedHead,
    FusedHeadBesideACopy,
    WithoutLastToken,
    ValueHead,
    ShrinkingBatchWithCache,
]


@pytest.mark.parametrize("habit", HABITS)
def test_a_healthy_trainer_passes_every_check(tmp_path, habit):
    results, found = judged(tmp_path, habit())
    assert found == {} and [name for name in results if results[name].covered] == list(CHECKS)
    assert not any(result.not_shown for result in results.values())


@pytest.mark.parametrize("habit", HABITS)
def test_a_forgotten_temperature_is_found(tmp_path, habit):
    results, found = judged(tmp_path, habit(temperature=1.0))
    assert found == {"logprob-gap": "fail"}
    measured = float(said(results["sampler's scores"]).partition("temperature 0.70 and scores at ")[2][:4])
    assert measured == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("habit", HABITS)
def test_a_token_that_was_encoded_anew_is_found(tmp_path, habit):
    def trained_rows(prompts, replies):
        return prompts, [[6 if token == 5 else token for token in reply] for reply in replies]

    assert judged(tmp_path, habit(trained_rows=trained_rows))[1] == {"not-sampled": "fail"}


def test_padding_in_the_loss_is_found_beside_a_bonus_for_entropy(tmp_path):
    def trained_rows(prompts, replies):
        return prompts, [reply + [PAD] * (7 - len(reply)) for reply in replies]

    assert judged(tmp_path, Entropy(trained_rows=trained_rows))[1] == {"after-stop": "fail"}


@pytest.mark.parametrize(
    ("process", "cause"),
    [
        (lambda scores, ids: scores.where(scores >= scores.topk(4).values[:, -1:], -torch.inf), "top-k"),
        (lambda scores, ids: scores.scatter_add(1, ids[:, -1:], torch.full((len(ids), 1), -0.2)), "repetition penalty"),
    ],
)
def test_what_only_the_sampler_does_to_the_scores_is_named(tmp_path, process, cause):
    loop = Plain(draw=lambda scores, ids: Loop.draw(loop, process(scores, ids), ids))
    results, found = judged(tmp_path, loop)
    assert found == {"logprob-gap": "fail"} and cause in said(results["sampler's scores"])


class UnseenSampler(Loop):
    """As one that is compiled is."""

    def next_scores(self, ids, mask):
        return self.policy.words.weight[ids[:, -1]] @ self.policy.head.weight.T


class UnseenAfterFirstToken(UnseenSampler):
    def next_scores(self, ids, mask):
        return (Loop if ids.shape[1] == 4 else UnseenSampler).next_scores(self, ids, mask)


class UnseenScores(Loop):
    def logprobs(self, ids, mask):
        return (self.policy.words.weight[ids[:, :-1]] @ self.policy.head.weight.T).log_softmax(2)


class OtherPrompt(Loop):
    def trained_rows(self, prompts, replies):
        return [[STOP, *prompt] for prompt in prompts], replies


class UnseenHead(Loop):
    def logprobs(self, ids, mask):
        return (self.policy.words(ids[:, :-1]) @ self.policy.head.weight.T).log_softmax(2)


@pytest.mark.parametrize("habit", [UnseenSampler, UnseenAfterFirstToken, UnseenScores, UnseenHead, OtherPrompt])
def test_draws_that_cannot_be_joined_are_no_pass_and_no_fault(tmp_path, habit):
    assert judged(tmp_path, habit())[1] == {"unjoined-draws": "incomplete"}


@pytest.mark.parametrize(
    ("habit", "advantages"),
    [
        (Plain, torch.ones),
        (UnseenSampler, torch.ones),
        (UnseenHead, torch.ones),
        (Plain, lambda rows: torch.arange(rows) % 2 - 0.5),
    ],
    ids=["fine-tuning", "with a sampler that is not seen", "with a head that is not seen", "preferences"],
)
def test_samples_that_are_only_looked_at_need_no_joining(tmp_path, habit, advantages):
    def trained_rows(prompts, replies):
        return ([[STOP, *prompt] for prompt in prompts], torch.randint(2, WORDS, (len(prompts), 5)).tolist())

    results, found = judged(tmp_path, habit(trained_rows=trained_rows, advantages=advantages))
    assert found == {} and "none was seen to be trained on" in results["draws joined"].not_shown[0]


def test_a_draw_that_is_not_of_tokens_needs_no_joining(tmp_path):
    def trained_rows(prompts, replies):
        torch.multinomial(torch.ones(3), 1)
        return prompts, replies

    assert judged(tmp_path, Plain(trained_rows=trained_rows))[1] == {}


class RoundedCopy(Loop):
    """It samples from a copy in bfloat16, whose weights are `lag` syncs old."""

    lag = 0

    def sample(self, prompts):
        states = vars(self).setdefault("states", [])
        states.append({name: tensor.clone() for name, tensor in self.policy.state_dict().items()})
        vars(self).setdefault("engine", Policy().bfloat16()).load_state_dict(states[-1 - self.lag :][0])
        return super().sample(prompts)

    def next_scores(self, ids, mask):
        return self.engine(ids, mask)[:, -1]


@pytest.mark.parametrize(("lag", "words"), [(0, ""), (1, "at update 2, the sampler's weights are 1 step old")])
def test_a_copy_in_bfloat16_of_weights_in_float32_is_dated(tmp_path, lag, words):
    result = judged(tmp_path, RoundedCopy(lag=lag))[0]["sampler's weights"]
    assert said(result) == words and "against the trainer's" in result.covered


def test_the_tallies_of_padded_shards_add_up_to_that_of_the_model_and_tell_one_changed_value():
    whole = [torch.randn(5, 7), torch.randn(3)]
    flat = nn.functional.pad(torch.cat([tensor.flatten() for tensor in whole]), (0, 2))
    rounded = [tensor.bfloat16() for tensor in whole]
    assert sum(tally([shard]) for shard in flat.chunk(4)) % TALLY_MODULUS == tally(rounded)
    rounded[0][2, 2] *= 1.01
    assert tally(whole) != tally(rounded)
