import pytest

from qualification.core import plan as plans
from qualification.io import placeholders
from qualification.io.messages import InputError, PlanError
from qualification.stages import STAGES

TESTS = '[[tests]]\ncommand = ["true"]\n'
RESUME = '[[resume]]\ntrain = ["t", "{out}", "{stop}"]\nresume = ["t", "{out}"]\ncheckpoint = "{out}/c-{step}"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[dep]", "p:1: unknown key `dep`; did you mean `deps`?"),
        (RESUME + "\nupdats = 3", "p:6: [[resume]] entry 1: unknown key `updats`; did you mean `updates`?"),
        (TESTS + '[[tests]]\ncommand = "pytest -q"', "p:4: [[tests]] entry 2: `command`"),
        ('[[tests]]\ncommand = "pytest -q"', "never shell strings"),
        ("[[tests]]", "missing key `command`"),
        ("[[tests]]\ncommand = []", "length >= 1"),
        (TESTS + "timeout = 0", "`timeout`"),
        (TESTS + "timeout = nan", "`timeout`"),
        (TESTS + "min_tests = 5", "need {junit}"),
        ('[[tests]]\ncommand = ["--xml={junt}"]', "did you mean {junit}?"),
        ((TESTS + 'name = "a"\n') * 2, "two [[tests]] entries are named 'a'"),
        ('[[resume]]\nreference = "gpro"', "did you mean `grpo`?"),
        ('[[resume]]\nreference = "ppo"\ntrain = ["x"]', "brings its own `train`"),
        (RESUME.replace(', "{stop}"', ""), "must use {stop}"),
        (RESUME.replace("{out}/c", "/elsewhere/c"), "inside {out}"),
        (RESUME.replace("{step}", "{step:q}"), "bad format"),
        (RESUME + "splits = [3]", "at most 2"),
        (RESUME + "splits = [[2, 1]]", "must rise"),
        (RESUME + "splits = []", "from 1 to 64"),
        (RESUME + 'require = ["optimiser"]', "did you mean `optimizer`?"),
        (RESUME + "tolerance = { weights = inf }", "finite"),
        ("[[deps]]\n[[deps]]", "write one [deps] table"),
        ('[[waive]]\nrule = "native.denied"\nreason = " "', "needs a `reason`"),
        ('[[waive]]\nrule = "*"\nreason = "all"', "must start with a stage"),
        ('[[sources]]\npin = "p"', "either `module` or `path`"),
        ('[[imports]]\nmodule = "a b"', "not a valid name"),
        ('[[recipe]]\ncommand = ["x"]', "give `expect`"),
        ('[native]\ngpu = "h100"', "sm_90"),
        ("[campaign]\nmodel = 'a/b'\nrevision = 'main'", "40 hex digits"),
        ("format = 2", "needs a newer qualify"),
        ("[deps", "not valid TOML"),
        ("a = " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_plan_names_the_place_and_the_cause(text, message):
    with pytest.raises((PlanError, InputError)) as raised:
        plans.parse(text, "p", STAGES)
    assert message in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_plan_reads_alike_however_it_was_saved(tmp_path, encoding):
    messy = '\n[DEPS]\nLock = "r.txt"\n\n[[Resume]]\nreference = "Flow-DPPO"\nSplits = "ALL"\nlogprob-bound = 0.1\n'
    clean = '[deps]\nlock = "r.txt"\n[[resume]]\nreference = "flow-dppo"\nsplits = "all"\nlogprob_bound = 0.1'
    (tmp_path / "p.toml").write_bytes(messy.replace("\n", "\r\n").encode(encoding))
    assert plans.load(tmp_path / "p.toml", STAGES)[0].stages == plans.parse(clean, "p", STAGES).stages


def test_a_plan_past_its_size_is_refused(tmp_path):
    (tmp_path / "p.toml").write_text("#" * (plans.MAX_PLAN_BYTES + 1))
    with pytest.raises(InputError, match="limit of 1 MiB"):
        plans.load(tmp_path / "p.toml", STAGES)


def test_entries_get_distinct_names_and_safe_folders():
    named = "".join(f'{TESTS}name = "{name}"\n' for name in ("tests", "A", "a", "../x", "..", "é"))
    entries = plans.parse(TESTS + named + TESTS, "p", STAGES).stages["tests"]
    assert [entries[0].name, entries[-1].name] == ["tests-2", "tests-3"]
    slugs = {entry.slug.lower() for entry in entries}
    assert len(slugs) == len(entries) and not any("/" in slug or slug.startswith(".") for slug in slugs)


def test_stages_are_selected_by_name_or_group():
    plan = plans.parse("[native]\n" + TESTS, "p", STAGES)
    assert plans.select(plan, []) == plans.select(plan, ["CPU"]) == ["tests", "native"]
    assert plans.select(plan, ["native", "deps"]) == ["deps", "native"]
    for word, message in (("sources", "no defaults"), ("natve", "did you mean `native`")):
        with pytest.raises(PlanError, match=message):
            plans.select(plan, [word])
    with pytest.raises(PlanError, match="nothing would be checked"):
        plans.select(plans.parse("[subject]", "p", STAGES), [])


def test_only_known_placeholders_are_filled():
    filled = placeholders.fill('{out}/{step:03d} {{out}} ${out} {"a": {"b": 1}} {other}', {"out": "{step}", "step": 7})
    assert filled == '{step}/007 {out} ${out} {"a": {"b": 1}} {other}'
