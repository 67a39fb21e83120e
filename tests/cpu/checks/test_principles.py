"""A hand-written loop is held to first principles. Each fault stands beside healthy loops that look like it."""

import pytest
import torch
from torch.nn import functional

from qualification.probes.observer.experiments.principles import cross_entropy
from support.observed import TRAINERS
from support.whole_check import checked, found

CHECKS = ("targets", "causality", "descends", "accumulation", "clipping", "training mode", "schedule's length")
SEES, ASCENDS = {("sees-future", "scores"): "fail"}, {("ascends", "loss"): "fail"}
EVALUATING, ENDS = {("evaluation-mode", "model"): "warn"}, {("schedule-ends", "schedule"): "warn"}


def target(where):
    return {("wrong-target", where): "fail"}


def accumulation(where):
    return {("wrong-accumulation", where): "warn"}


def clip(where):
    return {("wrong-clip", where): "fail"}


def results(tmp_path, script, habits):
    return checked(tmp_path, TRAINERS / "by_hand" / script, *habits.split(), updates=5, only=CHECKS)


@pytest.mark.parametrize(
    ("habits", "check", "expected"),
    [
        ("", "causality", {}),
        ("both-ways", "causality", SEES),
        ("peeks frozen-words bfloat16", "causality", SEES),
        ("both-ways recomputed", "causality", SEES),
        ("both-ways compiled", "causality", SEES),
        ("both-ways tied", "causality", SEES),
        ("prefix", "causality", {}),
        ("prefix trains-prefix", "causality", SEES),
        ("decodes", "causality", {}),
        ("recurrent", "causality", {}),
        ("code", "targets", {}),
        ("tied", "targets", {}),
        ("smoothed bfloat16", "targets", {}),
        ("unshifted", "targets", target("unshifted")),
        ("unshifted smoothed", "targets", target("unshifted")),
        ("unshifted tied", "targets", target("unshifted")),
        ("unshifted recurrent", "targets", target("unshifted")),
        ("unshifted decodes", "targets", target("unshifted")),
        ("unshifted both-ways", "targets", {}),
        ("masked both-ways", "targets", {}),
        ("distils", "training mode", {}),
        ("shifted-twice", "targets", target("shifted twice")),
        ("other-rows", "targets", target("other rows")),
        ("recurrent crossed", "targets", target("other rows")),
        ("transposes", "causality", {}),
        ("prefers many-words", "causality", {}),
        ("prefers many-words unshifted", "targets", target("unshifted")),
        ("prints-sample both-ways", "causality", SEES),
        ("padded told", "targets", {}),
        ("padded told trains-padding", "targets", target("padding")),
        ("padded trains-padding", "targets", target("padding")),
        ("negated", "descends", ASCENDS),
        ("maximises", "descends", ASCENDS),
        ("negated maximises", "descends", {}),
        ("forgets-some", "targets", {}),
        ("evaluating", "training mode", EVALUATING),
        ("validates", "training mode", {}),
        ("validates stays-evaluating", "training mode", EVALUATING),
        ("accumulates padded smoothed", "accumulation", {}),
        ("accumulates uneven", "accumulation", accumulation("mean of means")),
        ("accumulates uneven by-token", "accumulation", {}),
        ("accumulates uneven by-row", "targets", {}),
        ("accumulates undivided", "accumulation", accumulation("not divided")),
        ("accumulates divides-later", "accumulation", {}),
        ("accumulates divides-twice", "accumulation", accumulation("divided twice")),
        ("accumulates ragged", "accumulation", accumulation("short window")),
    ],
)
def test_a_language_model(tmp_path, habits, check, expected):
    judged = results(tmp_path, "language.py", habits)
    assert found(judged) == expected and judged[check].covered


@pytest.mark.parametrize(
    ("habits", "check", "expected"),
    [
        ("", "descends", {}),
        ("negated", "descends", ASCENDS),
        ("negated written-out", "descends", ASCENDS),
        ("by-hand", "descends", {}),
        ("by-hand adds", "descends", ASCENDS),
        ("by-hand asks", "descends", {}),
        ("by-hand asks adds", "descends", ASCENDS),
        ("plays", "descends", {}),
        ("uneven", "accumulation", accumulation("mean of means")),
        ("clips logs-norm", "clipping", {}),
        ("logs-norm", "descends", {}),
        ("clips-late", "clipping", clip("after the step")),
        ("measures clips-late", "clipping", clip("after the step")),
        ("clamps clips", "clipping", {}),
        ("clamps clips-late", "clipping", clip("after the step")),
        ("scaled unscales clips", "clipping", {}),
        ("scaled clips scales-limit", "clipping", {}),
        ("scaled clips", "clipping", clip("before unscaling")),
        ("cosine", "schedule's length", {}),
        ("cycles", "schedule's length", {}),
        ("short", "schedule's length", ENDS),
        ("short cosine", "schedule's length", ENDS),
        ("ticks-often", "schedule's length", ENDS),
    ],
)
def test_a_regression(tmp_path, habits, check, expected):
    judged = results(tmp_path, "regression.py", habits)
    assert found(judged) == expected and judged[check].covered


def test_ascent_on_what_the_model_knows_may_be_unlearning_and_is_only_said(tmp_path):
    judged = results(tmp_path, "language.py", "negated knows")
    assert found(judged) == {} and "as unlearning does" in judged["descends"].covered
    assert "a sign is wrong" in judged["descends"].not_shown[0]


@pytest.mark.parametrize("seed", range(6))
def test_targets_and_weights_are_read_back_from_torchs_own_cross_entropy(seed):
    generator = torch.Generator().manual_seed(seed)
    classes, smoothing = 8 * 4**seed % 1000, 0.1 * (seed % 2)
    scores = (torch.randn(50, classes, generator=generator) * (1 + seed / 3)).requires_grad_()
    targets, weights = torch.randint(classes, (50,), generator=generator), torch.randn(50, generator=generator)
    (functional.cross_entropy(scores, targets, reduction="none", label_smoothing=smoothing) @ weights).backward()
    fit = cross_entropy.of_scores(scores.detach(), scores.grad)
    assert fit.fits.all() and fit.targets.equal(targets)
    assert torch.allclose(fit.weights.float(), weights * (1 - smoothing), atol=1e-4)

    teacher = torch.randn(50, classes, generator=generator).softmax(1)
    assert cross_entropy.of_scores(scores.detach(), scores.detach().softmax(1) - teacher).fits.float().mean() < 0.2
