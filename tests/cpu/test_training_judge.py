"""The training judge on short written runs: the laziest subjects that must not pass, and their healthy twins."""

import pytest

from qualification.checks.layout import Setup
from qualification.core.command import Exit
from qualification.core.folder import Folder, Recorder
from qualification.core.redactor import Redactor
from qualification.history.records import ZERO, Observed, Parameter, Process, Update
from qualification.training.config import Config
from qualification.training.judge import judge


def rank(updates=4, moves=True, gradient="g", rate=lambda step: 0.1, masters=False, **identity):
    def update(step):
        weights, after = (f"w{n if moves else 0}" for n in (step, step + 1))
        links = {"weights": {0: weights}, "gradient": {0: (gradient, "")}, "after": {0: (after, "")}}
        return Update(**links, batch=[f"{step} {identity}"], rates={0: rate(step)}, masters=masters)

    weight = Parameter("weight", 0, [2], "float32", 8, "", False, False, True)
    return Process(device="cpu", parameters=[weight], updates=[update(step) for step in range(updates)], **identity)


def trouble(folder, *ranks, stopped=True):
    out = Recorder(Folder(folder), Redactor())
    out.record("setup.json", Setup(layered=True))
    for arm in (out / "continuous", out / "control"):
        arm.record("observed.json", Observed(processes=list(ranks), stopped=stopped))
        arm.record("exit.json", Exit(("train",), ".", None if stopped else 0, 1.0, 600))
        arm.write("output.log", b"")
    return {finding.rule: finding.verdict for finding in judge(Config(command=("train",)), out.folder).findings}


@pytest.mark.parametrize(
    ("habit", "lack"),
    [
        ({"rate": lambda step: step}, {"moves": False}),
        ({"masters": True}, {"moves": False}),
        ({"updates": 3}, {"gradient": ZERO}),
    ],
    ids=["a warm-up", "float32 masters", "a short run that only decays"],
)
def test_an_excuse_for_some_weights_is_no_pass_when_none_learns(tmp_path, habit, lack):
    assert trouble(tmp_path / "healthy", rank(**habit)) == {}
    assert trouble(tmp_path / "idle", rank(**habit, **lack)) == {"training.examined-nothing": "incomplete"}


@pytest.mark.parametrize(
    ("updates", "stopped", "expected"),
    [(4, True, {}), (1, False, {}), (1, True, {"training.unobserved": "incomplete"})],
)
def test_a_rank_that_was_left_behind_is_no_pass_unless_the_run_ended_by_itself(tmp_path, updates, stopped, expected):
    ranks = (rank(done, rank=number, world=2, part="") for number, done in enumerate((4, updates)))
    assert trouble(tmp_path, *ranks, stopped=stopped) == expected


def held(*histories):
    """Two ranks. For each parameter, whether they hold the same value before each update."""
    parameters = [Parameter(f"p{n}", 0, [2], "float32", 8, "", False, False, True) for n in range(len(histories))]

    def update(step, number):
        weights = {n: f"{step}" if same[step] == "=" else f"{step} {number}" for n, same in enumerate(histories)}
        measures = dict.fromkeys(weights, (f"g{number}", ""))
        return Update(
            weights, gradient=measures, after=measures, batch=[f"{step} {number}"], rates=dict.fromkeys(weights, 1)
        )

    steps = range(len(histories[0]))
    return [
        Process(rank=number, world=2, part="", parameters=parameters, updates=[update(step, number) for step in steps])
        for number in (0, 1)
    ]


@pytest.mark.parametrize(("other", "fails"), [("=xx=x", False), ("====x", False), ("=xxxx", True)])
def test_a_parameter_that_ranks_average_excuses_no_other(tmp_path, other, fails):
    assert ("training.replicas-differ" in trouble(tmp_path, *held("=xx=x", other))) is fails
