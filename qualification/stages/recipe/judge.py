"""Every expectation must be set by some launch, and every launch that sets it must agree."""

import contextlib
from collections.abc import Iterator

from qualification import frameworks
from qualification.core import exits
from qualification.core.facts import Fact
from qualification.core.findings import Finding, Outcome
from qualification.core.folder import Folder
from qualification.core.session import LOG_FILE
from qualification.io.messages import count, some
from qualification.stages.recipe import resolve, rules
from qualification.stages.recipe.arguments import Launch, normalised, precision
from qualification.stages.recipe.collect import LAUNCHES_FILE, Config, Value

EXPECTED = Fact("expected", dict[str, str])
_HOUSEKEEPING = ("stop", "status")


def judge(config: Config, folder: Folder) -> Outcome:
    if problem := exits.problem(folder, "recipe", "the launch script"):
        return Outcome([problem])
    launches = [
        launch
        for launch in folder.read(LAUNCHES_FILE, list[Launch])
        if config.launcher in ("", launch.launcher)
        and not (launch.launcher == "ray" and launch.argv[:1] in [[w] for w in _HOUSEKEEPING])
    ]
    if not launches:
        message = f"the script ended without calling {config.launcher or some(config.intercepted, 12)}"
        return Outcome([rules.NO_LAUNCH(folder.place(LOG_FILE), message)])
    findings = [
        *(f for name, wanted in config.expect.items() for f in _check(name, wanted, launches)),
        *_environment(config, launches),
    ]
    total = len(config.expect) + len(config.expect_env)
    through = some(dict.fromkeys(launch.launcher for launch in launches))
    coverage = f"{total - len(findings)} of {count(total, 'setting')} as planned, in {count(len(launches), 'launch', 'launches')} ({through})"
    return Outcome(findings, coverage, EXPECTED({name: _spelt(value) for name, value in config.expect.items()}))


def _spelt(value: Value | tuple[Value, ...]) -> str:
    if isinstance(value, tuple):
        return " ".join(map(_spelt, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _equal(name: str, wanted: Value | tuple[Value, ...], actual: str) -> bool:
    actual = actual.strip("\"'")
    if isinstance(wanted, bool):
        return wanted == (actual.lower() not in resolve.FALSE)
    if isinstance(wanted, tuple):
        return _spelt(wanted).split() == actual.strip("[]").replace(",", " ").split()
    if name.lower() == "precision":
        return precision(str(wanted)) == precision(actual)
    with contextlib.suppress(ValueError):
        return float(wanted) == float(actual)
    return str(wanted) == actual


def _listed(mentions: list[resolve.Mention]) -> str:
    return some(dict.fromkeys(f"{mention.key} = {mention.value} (in {mention.source})" for mention in mentions))


def _check(name: str, wanted: Value | tuple[Value, ...], launches: list[Launch]) -> Iterator[Finding]:
    mentions = [mention for launch in launches for mention in resolve.mentions(name, wanted, launch)]
    known = [mention for mention in mentions if not mention.is_computed]
    if wrong := [mention for mention in known if not _equal(name, wanted, mention.value)]:
        hint = ""
        if len(mentions) > 1:
            hint = "If two launches rightly differ, choose one with `launcher`, or expect the option by its own name."
        message = f"the launch resolves {name} to another value than the plan's"
        yield rules.MISMATCH(name, message, expected=_spelt(wanted), actual=_listed(wrong), hint=hint)
    elif computed := [mention for mention in mentions if mention.is_computed]:
        message = f"only the trainer can work out the value of {name}"
        yield rules.UNKNOWN(name, message, expected=_spelt(wanted), actual=_listed(computed))
    elif not mentions:
        yield from _absent(name, wanted, launches)


def _absent(name: str, wanted: Value | tuple[Value, ...], launches: list[Launch]) -> Iterator[Finding]:
    if unread := [reason for launch in launches for reason in resolve.unread(launch)]:
        message = f"the value of {name} is unknown: it is not among the arguments, and may be in a file"
        yield rules.UNKNOWN(name, message, expected=_spelt(wanted), actual=some(unread))
    elif wanted is not False:
        hint = "A default inside the trainer cannot be seen."
        if names := frameworks.spellings(normalised(name).lower()):
            hint = f"It was also looked for as {', '.join(names)}."
        yield rules.NOT_SET(
            name, f"the launch does not set {name}", expected=_spelt(wanted), actual="absent", hint=hint
        )
    elif any(map(resolve.has_configuration, launches)):
        message = f"the value of {name} is unknown: the launch leaves it to the trainer's default, which may be true"
        yield rules.UNKNOWN(name, message, expected="false", actual="absent")


def _environment(config: Config, launches: list[Launch]) -> Iterator[Finding]:
    for name, wanted in config.expect_env.items():
        odd = next((launch for launch in launches if launch.env.get(name, wanted) != wanted), launches[-1])
        if (actual := odd.env.get(name)) != wanted:
            message = f"{odd.launcher} is started with another ${name} than the plan's"
            yield rules.MISMATCH(f"${name}", message, expected=wanted, actual="unset" if actual is None else actual)
