"""The resume verdict.

A pass needs all of: every phase ran; the control equals the continuous arm; every split equals it too; the weights are
finite and moved after each split; and each dye left a mark. Without a repeatable control, no split is blamed.
"""

import re
from collections.abc import Iterator, Mapping

import msgspec

from qualification import frameworks
from qualification.checkpoints import layouts
from qualification.checkpoints.policy import IGNORED
from qualification.checks.rollouts import prompts, scores
from qualification.core import exits, reference
from qualification.core import rules as common
from qualification.core.chains import arm_name
from qualification.core.facts import NOT_SHOWN, OBJECTIVE, UNUSED, UPDATES
from qualification.core.findings import FAIL, INCOMPLETE, Facts, Finding, Outcome, Verdict
from qualification.core.folder import Folder
from qualification.core.session import LOG_FILE
from qualification.io import globs
from qualification.io.messages import InputError, count, some
from qualification.resume import (
    coverage,
    divergence,
    facts,
    finite,
    kill_judge,
    records,
    rules,
    saving,
    sensitivity,
    traced,
)
from qualification.resume.arm_policy import LAUNCH, ArmPolicy
from qualification.resume.compare import Comparison, Difference, compare, with_control
from qualification.resume.config import GROUPS, NAMES, Config
from qualification.resume.records import CONTINUOUS, CONTROL, UNSAVED, Arm, Phase, Start

_OF_RL = ("critic", "tokens", "rewards", "logprobs", "publication")
_SHIM = re.compile(r"^qualify: (the CPU shim for Megatron .*)$", re.MULTILINE)


def judge(config: Config, folder: Folder) -> Outcome:
    policy, start = ArmPolicy(config), folder.read(records.START_FILE, Start)
    truth, control = (Arm(folder, name, (), config.updates) for name in (CONTINUOUS, CONTROL))
    splits = [Arm(folder, arm_name(chain), chain, config.updates) for chain in config.chains]
    known = OBJECTIVE(config.reference or "") | facts.START("warm" if start.warm else "cold") | UPDATES(config.updates)
    known |= facts.BACKEND(config.backend if config.reference else "")
    if not truth.usable:
        return Outcome(_once(_unusable(config, truth, False)), facts=known)
    findings = [finding for arm in (control, *splits) if not arm.usable for finding in _unusable(config, arm, True)]
    arms = [arm for arm in (truth, control, *splits) if arm.usable]
    try:
        comparisons = {arm: (with_control if arm is control else compare)(policy, truth, arm) for arm in arms[1:]}
    except InputError as error:
        return Outcome([*findings, rules.BAD_TRACE(folder.name, str(error))], facts=known)

    # An arm that saved only once borrows the others' checkpoints, to show what changes.
    by_step = {step: snapshot for arm in reversed(arms) for step, snapshot in arm.snapshots.items()}
    findings += _once(f for arm in arms for f in finite.check(policy, arm.name, by_step | arm.snapshots))
    seen, named = coverage.groups(policy, truth, by_step)
    if idle := sorted(policy.idle):
        message = "never seeded, and not compared: two equal runs saved different generators, and nothing else differed"
        findings.append(rules.UNSEEDED(idle[0], message, actual=some(idle), also=tuple(idle[1:])))
    if config.trace or config.reference:
        findings += _once(finding for arm in arms for finding in traced.check(config, arm))
    noise = comparisons.pop(control, None)
    scenarios: list[str] = []
    if noise and noise.decisive:
        findings.append(divergence.not_repeatable(truth, control, noise))
    elif noise:
        findings += _splits(config, policy, folder, truth, comparisons, seen)
        findings += _allowances(config, policy, truth, noise, comparisons)
        findings += _scenarios(config, policy, folder, truth, scenarios)

    if noise:
        findings += _sight(config, policy, truth, seen, named)
    findings += _circumstances(start, truth, known)
    known |= facts.SEEN(seen) | facts.NAMED(named) | facts.NOT_SEEN([g for g in GROUPS if g not in (*seen, *named)])
    known |= facts.BRANCHES(traced.branches(truth)) | facts.of_splits(truth, comparisons)
    known |= facts.LAYOUTS(
        [layout.name for layout in policy.layouts if layout.is_in(truth.snapshots[config.updates].values)]
    )
    unused = frameworks.ruled_out(facts.LAYOUTS.of(known) or ())
    known |= UNUSED(unused) if unused else {}
    if not noise or len(comparisons) < len(splits) or not all(scenarios):
        return Outcome(findings, facts=known)
    return Outcome(findings, _coverage(config, truth, comparisons, known, scenarios), known)


def _scenarios(config: Config, policy: ArmPolicy, folder: Folder, truth: Arm, covered: list[str]) -> Iterator[Finding]:
    """Each adds what it covered, or an empty text if it could not run."""
    if "save" in config.scenarios:
        unsaved = Arm(folder, UNSAVED, (), config.updates)
        yield from saving.check(policy, truth, unsaved) if unsaved.usable else _unusable(config, unsaved, True)
        covered.append("saved against never saved" if unsaved.usable else "")
    if "kill" in config.scenarios:
        findings, killed = kill_judge.check(policy, folder, truth)
        yield from _once(iter(findings))
        covered.append(killed)
    if config.resharded:
        message = "on another number of ranks, state that each rank has its own of is not compared"
        yield rules.RESHARDED("", message)
    if config.ranks > 1 or config.resharded:
        covered.append(
            count(config.ranks, "rank") + (f", resumed on {config.resume_ranks}" if config.resharded else "")
        )


def _once(findings: Iterator[Finding]) -> list[Finding]:
    """The arms repeat one another, so each rule is told for the first arm that breaks it."""
    first: dict[tuple[str, Verdict], Finding] = {}
    for finding in findings:
        first.setdefault((finding.rule, finding.verdict), finding)
    return list(first.values())


def _unusable(config: Config, arm: Arm, truth_saved: bool) -> Iterator[Finding]:
    for phase in arm.phases:
        what = f"the {'resumed run' if phase.start else 'run'} to update {phase.stop} in the {arm.name} arm"
        if not phase.folder.has(records.PHASE_FILE):
            yield common.NOT_RUN.of("resume")(phase.folder.name, f"{what} has no record")
            return
        if crash := exits.refused(phase.folder, "resume", what) or exits.problem(phase.folder, "resume", what):
            yield _crash(config, phase, crash)
            return
        if phase.record.missing:
            verdict = FAIL if truth_saved and phase.stop == config.updates else INCOMPLETE
            message = f"{what} exited 0 without saving its checkpoint"
            yield rules.NO_CHECKPOINT(phase.folder.name, message, verdict, expected=phase.record.missing)
        elif phase.record.unreadable:
            message = f"the checkpoint of {what} cannot be read"
            yield rules.UNREADABLE(phase.folder.name, message, actual=phase.record.unreadable)
        elif phase.record.overran:
            message = f"{what} went on to save update {phase.record.overran}, so the resume had less to do, or nothing"
            yield rules.IGNORED_STOP(phase.folder.name, message)


def _crash(config: Config, phase: Phase, crash: Finding) -> Finding:
    if config.reference and (missing := reference.missing_package(crash)):
        return missing
    if phase.exit.warm and not crash.hint:
        return msgspec.structs.replace(
            crash, hint="It was forked from a warm interpreter; --cold rules that out as the cause."
        )
    return crash


def _splits(
    config: Config,
    policy: ArmPolicy,
    folder: Folder,
    truth: Arm,
    comparisons: Mapping[Arm, Comparison],
    seen: list[str],
) -> Iterator[Finding]:
    exact = {arm.chain: not comparison.decisive for arm, comparison in comparisons.items()}
    for name in folder.children():
        chain = tuple(map(int, name.split("-")[1:])) if re.fullmatch(r"split(-\d+)+", name) else ()
        if chain and chain not in config.chains and (probe := Arm(folder, name, chain, config.updates)).usable:
            exact[chain] = not compare(policy, truth, probe).decisive
    has_weights = bool(policy.weights(truth.snapshots[config.updates].values))
    for arm, comparison in comparisons.items():
        if comparison.decisive:
            yield divergence.diverged(policy, truth, arm, comparison, exact, seen)
        elif logs := [d for d in comparison.differences if d.group == "logs" and d.update == config.updates]:
            message = f"split {divergence.after(arm.chain)}: all training state is equal, but logged values differ"
            yield rules.LOG_DIFFERS(logs[0].key, message, expected=logs[0].expected, actual=some(logs, 3))
        # Also after a divergence, so that waiving it cannot leave a pass that shows nothing.
        for phase in arm.phases[1:] if has_weights else ():
            yield from (idle := list(sensitivity.learning(policy, arm, phase)))
            yield from sensitivity.dye(config, policy, phase, learnt=not idle)


def _sight(config: Config, policy: ArmPolicy, truth: Arm, seen: list[str], named: list[str]) -> Iterator[Finding]:
    final = truth.snapshots[config.updates]
    if not policy.weights(final.values):
        yield rules.NO_WEIGHTS("", "no weights were found in the checkpoint", actual=some(final.values))
    for group in config.required:
        if group in named:
            keys = [key for key, found in policy.groups(final.values).items() if found == group]
            message = f"{NAMES.get(group, group)} is required, and rests on the names of: {some(keys, 3)}"
            yield rules.NAMED_ONLY(group, message)
        elif group not in seen:
            yield rules.GROUP_UNSEEN(group, f"the plan requires {NAMES.get(group, group)}, which was not seen")
    if final.opaque:
        message = f"of unknown format, compared by their bytes: {some(final.opaque)}"
        yield rules.COMPARED_AS_BYTES(final.opaque[0], message)
    if idle := [name for name, taken in traced.branches(truth).items() if not taken]:
        yield rules.BRANCH_UNREACHED("trace", f"never acted in this run, so not exercised: {', '.join(idle)}")


def _allowances(
    config: Config, policy: ArmPolicy, truth: Arm, noise: Comparison, comparisons: Mapping[Arm, Comparison]
) -> Iterator[Finding]:
    """Everything that made the comparison less than exact."""
    last = next(iter(comparisons), truth).phases[-1]
    groups = {key: role.group for key, role in policy.between_phases(truth.phases[0], last, config.updates).items()}
    for pattern in config.ignore:
        keys = [key for key in groups if groups[key] == IGNORED and globs.covers(key, pattern)]
        if keys or pattern.startswith("trace/"):
            yield rules.IGNORED(pattern, f"ignored, as the plan says: {some(keys) or pattern}")
        else:
            yield rules.UNUSED_IGNORE(pattern, "this `ignore` matches no key of the checkpoint")
    for group, patterns in config.assigned.items():
        yield rules.ASSIGNED(group, f"taken as {group}, as the plan says: {', '.join(patterns)}")
    for kind, reason in ((layouts.STAMP, "timings, paths and stamps"), (LAUNCH, "the commands' own flags")):
        if keys := [key for key in groups if groups[key] == kind]:
            yield rules.NOT_STATE(keys[0], f"not compared, being {reason}: {some(keys, 3)}")
    resumed = [difference for comparison in comparisons.values() for difference in comparison.differences]
    for group, tolerance in policy.tolerances.items():
        sizes = (
            f"resumed: {_largest(resumed, group)}; the control arm's own noise: {_largest(noise.differences, group)}"
        )
        yield rules.TOLERANCE(group, f"{group} may differ by {tolerance}. Largest gap {sizes}")


def _largest(differences: list[Difference], group: str) -> str:
    gaps = [d.gap for d in differences if d.group == group and d.gap and d.gap.absolute is not None]
    return (
        f"{max(g.absolute or 0 for g in gaps):.3g} (relative {max(g.relative or 0 for g in gaps):.3g})" if gaps else "0"
    )


def _circumstances(start: Start, truth: Arm, known: Facts) -> Iterator[Finding]:
    if start.why_cold:
        yield rules.COLD_START("", f"every phase started cold, because {start.why_cold}")
    if shim := _SHIM.search(truth.phases[0].folder.text(LOG_FILE)):
        known |= NOT_SHOWN(["Megatron ran on the CPU through a shim: its logic was qualified, not its CUDA kernels."])
        yield rules.CPU_SHIM("", shim[1])


def _coverage(
    config: Config, truth: Arm, comparisons: Mapping[Arm, Comparison], known: Facts, scenarios: list[str]
) -> str:
    values = sum(sum(groups.values()) for comparison in comparisons.values() for groups in comparison.compared.values())
    exact = sum(not comparison.decisive for comparison in comparisons.values())
    equal = "within tolerance" if config.tolerances else "exact"
    subject = f"reference {config.reference}: " if config.reference else ""
    parts = [
        f"{subject}{exact} of {count(len(comparisons), 'split')} {equal} over {config.updates} updates"
        f" ({values:,} values, {facts.START.of(known)} start)",
        *scenarios,
    ]
    samples = config.trace or config.reference
    for label, fact in (("seen", facts.SEEN), ("by name only", facts.NAMED), ("not seen", facts.NOT_SEEN)):
        if groups := [
            group for group in fact.of(known) or () if fact is not facts.NOT_SEEN or samples or group not in _OF_RL
        ]:
            parts.append(f"{label}: {', '.join(NAMES.get(group, group) for group in groups)}")
    ledger = traced.ledger_of(truth)
    if gaps := scores.extent(ledger):
        parts.append(f"log-probability gap at most {gaps[0]:.2g}, mean {gaps[1]:.2g}")
    if trained := prompts.updates_by_prompt(ledger):
        parts.append(f"{count(len(trained), 'prompt')} accounted for")
    return "; ".join(parts)
