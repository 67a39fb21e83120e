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
from qualification.stages.recipe import rules
from qualification.stages.recipe.arguments import Launch, normalised, precision
from qualification.stages.recipe.collect import LAUNCHES_FILE, Config, Value

EXPECTED = Fact("expected", dict[str, str])
_FALSE = ("false", "0", "no", "off", "none", "null")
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
    return (
        " ".join(map(_spelt, value))
        if isinstance(value, tuple)
        else str(value).lower() if isinstance(value, bool) else str(value)
    )


def _mentions(name: str, wanted: object, settings: dict[str, str]) -> dict[str, str]:
    quantity = "" if name.startswith("-") else normalised(name).lower()
    names = (quantity, *spelt) if (spelt := frameworks.spellings(quantity)) else (normalised(name),)
    found = {key: value for key, value in settings.items() if any(f".{key}".endswith(f".{known}") for known in names)}
    if quantity == "offload" and wanted is False:  # No offload means none of any part.
        found |= {
            key: value
            for key, value in settings.items()
            if "offload" in key and not key.startswith("no_") and value.lower() == "true"
        }
    if quantity == "precision":
        if len(found) > 1:  # Switched off, it leaves the precision to another option.
            found = {key: value for key, value in found.items() if "mixed" not in key or value.lower() not in _FALSE}
        found |= {flag: flag for flag in ("fp32", "bf16", "fp16") if settings.get(flag, "false").lower() not in _FALSE}
    return found


def _equal(name: str, wanted: Value | tuple[Value, ...], actual: str) -> bool:
    actual = actual.strip("\"'")
    if isinstance(wanted, bool):
        return wanted == (actual.lower() not in _FALSE)
    if isinstance(wanted, tuple):
        return _spelt(wanted).split() == actual.strip("[]").replace(",", " ").split()
    if name.lower() == "precision":
        return precision(str(wanted)) == precision(actual)
    with contextlib.suppress(ValueError):
        return float(wanted) == float(actual)
    return str(wanted) == actual


def _check(name: str, wanted: Value | tuple[Value, ...], launches: list[Launch]) -> Iterator[Finding]:
    commands = [(launch.launcher, settings) for launch in launches for settings in launch.commands()]
    mentions = [
        (launcher, key, value)
        for launcher, arguments in commands
        for key, value in _mentions(name, wanted, arguments).items()
    ]
    if wrong := [
        f"{key} = {value} (in {launcher})" for launcher, key, value in mentions if not _equal(name, wanted, value)
    ]:
        hint = "If two launches rightly differ, choose one with `launcher`, or expect the option by its own name."
        message = f"the launch resolves {name} to another value than the plan's"
        yield rules.MISMATCH(
            name, message, expected=_spelt(wanted), actual=some(wrong), hint=hint if len(mentions) > 1 else ""
        )
    elif not mentions and wanted is not False:
        names = frameworks.spellings(normalised(name).lower())
        hint = (
            f"It was also looked for as {', '.join(names)}."
            if names
            else "A default inside the trainer cannot be seen."
        )
        message = f"the launch does not set {name}"
        yield rules.NOT_SET(name, message, expected=_spelt(wanted), actual="absent", hint=hint)


def _environment(config: Config, launches: list[Launch]) -> Iterator[Finding]:
    for name, wanted in config.expect_env.items():
        odd = next((launch for launch in launches if launch.env.get(name, wanted) != wanted), launches[-1])
        if (actual := odd.env.get(name)) != wanted:
            message = f"{odd.launcher} is started with another ${name} than the plan's"
            yield rules.MISMATCH(f"${name}", message, expected=wanted, actual="unset" if actual is None else actual)
