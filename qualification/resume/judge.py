"""The resume verdict.

A pass needs all of: every phase ran; the control equals the continuous arm; every split equals it too; the weights are
finite and moved after each split; and each dye left a mark. Without a repeatable control, no split is blamed.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from qualification.checkpoints import layouts
from qualification.core import exits, reference
from qualification.core.findings import Finding, Outcome, Verdict, fail, incomplete, note, warn
from qualification.core.folder import Folder
from qualification.core.session import LOG_FILE
from qualification.io import globs
from qualification.io.errors import InputError
from qualification.io.words import count, some
from qualification.resume import divergence, facts, kill_judge, prompts, rollouts, saving, sensitivity
from qualification.resume.causes import NAMES
from qualification.resume.compare import Comparison, Difference, compare
from qualification.resume.config import GROUPS, Config
from qualification.resume.records import (
    CONTINUOUS,
    CONTROL,
    PHASE_FILE,
    START_FILE,
    UNSAVED,
    Arm,
    Phase,
    Start,
    arm_name,
)
from qualification.resume.roles import IGNORED, LAUNCH, Rules

_SHIM = re.compile(r"^qualify: (the CPU shim for Megatron .*)$", re.MULTILINE)


def judge(config: Config, folder: Folder) -> Outcome:
    rules, start = Rules(config), folder.read(START_FILE, Start)
    truth, control = (Arm(folder, name, (), config.updates) for name in (CONTINUOUS, CONTROL))
    splits = [Arm(folder, arm_name(chain), chain, config.updates) for chain in config.chains]
    known: dict[str, Any] = {"objective": config.reference or "", "start": "warm" if start.warm else "cold"}
    known |= {"updates": config.updates, "backend": config.backend if config.reference else ""}
    if not truth.usable:
        return Outcome(_once(_unusable(config, truth, False)), facts=known)
    findings = [finding for arm in (control, *splits) if not arm.usable for finding in _unusable(config, arm, True)]
    arms = [arm for arm in (truth, control, *splits) if arm.usable]
    try:
        comparisons = {arm: compare(rules, truth, arm) for arm in arms[1:]}
    except InputError as error:
        return Outcome([*findings, incomplete("resume.bad-trace", folder.name, str(error))], facts=known)

    findings += _once(finding for arm in arms for finding in sensitivity.finite(rules, arm))
    if config.trace or config.reference:
        findings += _once(finding for arm in arms for finding in rollouts.check(config, arm))
        findings += _once(finding for arm in arms for finding in prompts.check(config, arm))
    noise = comparisons.pop(control, None)
    scenarios: list[str] = []
    if noise and noise.decisive:
        findings.append(divergence.not_repeatable(truth, control, noise))
    elif noise:
        findings += _splits(config, rules, folder, truth, comparisons)
        findings += _allowances(config, rules, truth, noise, comparisons)
        findings += _scenarios(config, rules, folder, truth, scenarios)

    compared = noise.compared if noise else {}
    seen = [group for group in GROUPS if any(group in groups for groups in compared.values())]
    unseen = [group for group in GROUPS if group not in seen]
    if noise:
        findings += _sight(config, rules, truth, seen)
    findings += _circumstances(start, truth, known)
    known |= {
        "seen": seen,
        "not_seen": unseen,
        "branches": rollouts.branches(truth),
        **facts.of_splits(truth, comparisons),
    }
    known["layouts"] = [layout.name for layout in layouts.recognise(truth.snapshots[config.updates].values)]
    if not noise or len(comparisons) < len(splits) or not all(scenarios):
        return Outcome(findings, facts=known)
    return Outcome(findings, _coverage(config, truth, comparisons, known, scenarios), known)


def _scenarios(config: Config, rules: Rules, folder: Folder, truth: Arm, covered: list[str]) -> Iterator[Finding]:
    """Each adds what it covered, or an empty text if it could not run."""
    if "save" in config.scenarios:
        unsaved = Arm(folder, UNSAVED, (), config.updates)
        yield from saving.check(rules, truth, unsaved) if unsaved.usable else _unusable(config, unsaved, True)
        covered.append("saved against never saved" * unsaved.usable)
    if "kill" in config.scenarios:
        findings, coverage = kill_judge.check(rules, folder, truth)
        yield from _once(iter(findings))
        covered.append(coverage)
    if config.resharded:
        message = "on another number of ranks, saved RNG, cursors and keys of no group are not compared"
        yield note("resume.resharded", "", message)
    if config.ranks > 1 or config.resharded:
        covered.append(count(config.ranks, "rank") + f", resumed on {config.resume_ranks}" * config.resharded)


def _once(findings: Iterator[Finding]) -> list[Finding]:
    """The arms repeat one another, so each rule is told for the first arm that breaks it."""
    first: dict[tuple[str, Verdict], Finding] = {}
    for finding in findings:
        first.setdefault((finding.rule, finding.verdict), finding)
    return list(first.values())


def _unusable(config: Config, arm: Arm, truth_saved: bool) -> Iterator[Finding]:
    for phase in arm.phases:
        what = f"the {'resumed run' if phase.start else 'run'} to update {phase.stop} in the {arm.name} arm"
        if not phase.folder.has(PHASE_FILE):
            yield incomplete("resume.not-run", phase.folder.name, f"{what} has no record")
            return
        if crash := exits.problem(phase.folder, "resume", what):
            yield _crash(config, phase, crash)
            return
        if phase.record.missing:
            verdict = fail if truth_saved and phase.stop == config.updates else incomplete
            hint = "Check `checkpoint`, and that the trainer saves when it reaches {stop}. {step0} counts from zero."
            message = f"{what} exited 0 without saving its checkpoint"
            yield verdict("resume.no-checkpoint", phase.folder.name, message, expected=phase.record.missing, hint=hint)
        elif phase.record.unreadable:
            message = f"the checkpoint of {what} cannot be read"
            yield incomplete("resume.unreadable", phase.folder.name, message, actual=phase.record.unreadable)
        elif phase.record.overran:
            message = f"{what} went on to save update {phase.record.overran}, so the resume had less to do, or nothing"
            yield incomplete("resume.ignored-stop", phase.folder.name, message, hint="The trainer must exit at {stop}.")


def _crash(config: Config, phase: Phase, crash: Finding) -> Finding:
    if config.reference and (missing := reference.missing_package(crash)):
        return missing
    if phase.exit.warm and not crash.hint:
        return msgspec.structs.replace(
            crash, hint="It was forked from a warm interpreter; --cold rules that out as the cause."
        )
    return crash


def _splits(
    config: Config, rules: Rules, folder: Folder, truth: Arm, comparisons: Mapping[Arm, Comparison]
) -> Iterator[Finding]:
    exact = {arm.chain: not comparison.decisive for arm, comparison in comparisons.items()}
    for name in folder.children():
        chain = tuple(map(int, name.split("-")[1:])) if re.fullmatch(r"split(-\d+)+", name) else ()
        if chain and chain not in config.chains and (probe := Arm(folder, name, chain, config.updates)).usable:
            exact[chain] = not compare(rules, truth, probe).decisive
    has_weights = bool(rules.weights(truth.snapshots[config.updates].values))
    for arm, comparison in comparisons.items():
        if comparison.decisive:
            yield divergence.diverged(rules, truth, arm, comparison, exact)
        elif logs := [d for d in comparison.differences if d.group == "logs" and d.update == config.updates]:
            message = f"split {divergence.after(arm.chain)}: all training state is equal, but logged values differ"
            yield warn("resume.log-differs", logs[0].key, message, expected=logs[0].expected, actual=some(logs, 3))
        # Also after a divergence, so that waiving it cannot leave a pass that shows nothing.
        for phase in arm.phases[1:] if has_weights else ():
            yield from (idle := list(sensitivity.learning(rules, arm, phase)))
            yield from sensitivity.dye(config, rules, phase, learnt=not idle)


def _sight(config: Config, rules: Rules, truth: Arm, seen: list[str]) -> Iterator[Finding]:
    final = truth.snapshots[config.updates]
    if not rules.weights(final.values):
        hint = 'Point `checkpoint` at them, or say which keys they are: groups = { weights = ["GLOB"] }.'
        yield incomplete(
            "resume.no-weights", "", "no weights were found in the checkpoint", actual=some(final.values), hint=hint
        )
    for group in config.required:
        if group not in seen:
            hint = "If it is saved under a name that was not recognised, assign it with `groups`."
            yield incomplete(
                "resume.group-unseen",
                group,
                f"the plan requires {NAMES.get(group, group)}, which was not seen",
                hint=hint,
            )
    if final.opaque:
        yield note(
            "resume.compared-as-bytes",
            final.opaque[0],
            f"of unknown format, compared by their bytes: {some(final.opaque)}",
        )
    if idle := [name for name, taken in rollouts.branches(truth).items() if not taken]:
        yield warn("resume.branch-unreached", "trace", f"never acted in this run, so not exercised: {', '.join(idle)}")


def _allowances(
    config: Config, rules: Rules, truth: Arm, noise: Comparison, comparisons: Mapping[Arm, Comparison]
) -> Iterator[Finding]:
    """Everything that made the comparison less than exact."""
    groups = rules.groups(truth.snapshots[config.updates].values)
    for pattern in config.ignore:
        keys = [key for key in groups if groups[key] == IGNORED and globs.covers(key, pattern)]
        if keys or pattern.startswith("trace/"):
            yield note("resume.ignored", pattern, f"ignored, as the plan says: {some(keys) or pattern}")
        else:
            yield warn("resume.unused-ignore", pattern, "this `ignore` matches no key of the checkpoint")
    for group, patterns in config.assigned.items():
        yield note("resume.assigned", group, f"taken as {group}, as the plan says: {', '.join(patterns)}")
    for kind, reason in ((layouts.STAMP, "timings, paths and stamps"), (LAUNCH, "the commands' own flags")):
        if keys := [key for key in groups if groups[key] == kind]:
            yield note("resume.not-state", keys[0], f"not compared, being {reason}: {some(keys, 3)}")
    resumed = [difference for comparison in comparisons.values() for difference in comparison.differences]
    for group, tolerance in rules.tolerances.items():
        sizes = (
            f"resumed: {_largest(resumed, group)}; the control arm's own noise: {_largest(noise.differences, group)}"
        )
        yield note("resume.tolerance", group, f"{group} may differ by {tolerance}. Largest gap {sizes}")


def _largest(differences: list[Difference], group: str) -> str:
    gaps = [d.gap for d in differences if d.group == group and d.gap and d.gap.absolute is not None]
    return (
        f"{max(g.absolute or 0 for g in gaps):.3g} (relative {max(g.relative or 0 for g in gaps):.3g})" if gaps else "0"
    )


def _circumstances(start: Start, truth: Arm, known: dict[str, Any]) -> Iterator[Finding]:
    if start.why_cold:
        yield note("resume.cold-start", "", f"every phase started cold, because {start.why_cold}")
    if shim := _SHIM.search(truth.phases[0].folder.text(LOG_FILE)):
        known["not_shown"] = ["Megatron ran on the CPU through a shim: its logic was qualified, not its CUDA kernels."]
        yield note("resume.cpu-shim", "", shim[1])


def _coverage(
    config: Config, truth: Arm, comparisons: Mapping[Arm, Comparison], known: Mapping[str, Any], scenarios: list[str]
) -> str:
    values = sum(sum(groups.values()) for comparison in comparisons.values() for groups in comparison.compared.values())
    exact = sum(not comparison.decisive for comparison in comparisons.values())
    equal = "within tolerance" if config.tolerances else "exact"
    subject = f"reference {config.reference}: " if config.reference else ""
    parts = [
        f"{subject}{exact} of {count(len(comparisons), 'split')} {equal} over {config.updates} updates"
        f" ({values:,} values, {known['start']} start)",
        *scenarios,
        "seen: " + (", ".join(NAMES.get(group, group) for group in known["seen"]) or "no state group"),
    ]
    if known["not_seen"]:
        parts.append("not seen: " + ", ".join(NAMES.get(group, group) for group in known["not_seen"]))
    if gaps := [gap for gap, _ in rollouts.logprob_gaps(truth)]:
        parts.append(f"log-probability gap at most {max(gaps):.2g}, mean {sum(gaps) / len(gaps):.2g}")
    if trained := prompts.updates_by_prompt(truth):
        parts.append(f"{count(len(trained), 'prompt')} accounted for")
    return "; ".join(parts)
