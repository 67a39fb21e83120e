"""Judges one observed command: each check says what it covered, or why it did not run."""

from collections.abc import Iterator

from qualification import frameworks
from qualification.checks import layout
from qualification.checks.check import Result, skipped
from qualification.checks.layout import CONTINUOUS, CONTROL, OTHER_SEED, RESUME, Setup
from qualification.core.facts import CHECKS, NOT_SHOWN, OBJECTIVE, RESUMED, UNUSED, UPDATES, Check
from qualification.core.findings import FAIL, INCOMPLETE, PASS, WARN, Finding, Outcome
from qualification.core.folder import Folder
from qualification.core.session import LOG_FILE
from qualification.history import chain
from qualification.history.records import Observed
from qualification.io.messages import count, some
from qualification.training import (
    data,
    derived_resumes,
    derived_twins,
    endings,
    facts,
    padding,
    parameters,
    replicas,
    resumes,
    rollouts,
    rules,
    shield,
    twins,
)
from qualification.training.config import Config
from qualification.training.endings import ending

OF_ONE_RUN = {
    "finite values": parameters.finite,
    "parameters learn": parameters.untrained,
    "gradients cleared": parameters.stale,
    "replicas agree": replicas.check,
    "data not shared": data.same_data,
    "order reshuffled": data.same_order,
    "rows per epoch": data.rows,
    "sampler's scores": rollouts.scores,
    "sampled tokens": rollouts.tokens,
    "sampler's weights": rollouts.weights,
    "ranks sample apart": rollouts.alike,
}


def _unobserved(run: Observed) -> Iterator[Finding]:
    ranks = {rank.rank for rank in run.ranks}
    if len(ranks) < (world := max(rank.world for rank in run.ranks)):
        yield rules.UNOBSERVED("ranks", f"only {len(ranks)} of {world} ranks were seen to train")
    done = {rank.rank: rank.done for rank in run.ranks if rank.rank is not None}
    if run.stopped and (behind := [rank for rank in done if done[rank] < max(done.values())]):
        message = f"rank {behind[0]} had done {done[behind[0]]} of {max(done.values())} updates when the run was ended"
        yield rules.UNOBSERVED("ranks", message, hint="Look in the log for why that rank stopped stepping.")
    measures = (pair for rank in run.ranks for update in rank.updates for pair in rank.named(update.after).items())
    if unread := list(dict.fromkeys(name for name, (digest, _) in measures if not digest)):
        yield rules.UNOBSERVED(unread[0], f"the values of {some(unread, 3)} could not be read")


def control(folder: Folder, truth: Observed) -> tuple[Result, list[facts.Drawn]]:
    second, problem = ending(folder, CONTROL)
    compared = list(chain.compare(truth.ranks, second.ranks))
    if parting := chain.parting(compared):
        problem = problem or resumes.not_repeatable(parting, "a second run")
    if [rank.done for rank in second.ranks] != [rank.done for rank in truth.ranks]:
        problem = problem or rules.NOT_REPEATABLE("", f"a second run did {second.done} updates, not {truth.done}")
    seeded = sorted({name for rank in truth.ranks for name in rank.seeded})
    covered = "compared bit for bit with a second run" + (
        f"; qualify seeded {some(seeded)}, which the program does not" if seeded else ""
    )
    return Result(covered, [problem] if problem else []), list(facts.draw("a second run", compared))


def _seed(folder: Folder, truth: Observed, setup: Setup) -> Result:
    if not setup.other_seed:
        return skipped("No other seed was tried. That takes a `--seed N` in the command, and no `derive = false`.")
    run, problem = ending(folder, OTHER_SEED)
    if problem:
        return skipped("No other seed was compared, since the command did not train with it.")
    same = not any(own.matters for own in chain.compare(truth.ranks, run.ranks))
    finding = rules.SEED_IGNORED(
        "seed", f"with the next seed, all {count(run.done, 'update')} are the same bit for bit"
    )
    return Result("a run with the next seed", [finding] if same else [])


def _resume(
    config: Config, folder: Folder, truth: Observed, setup: Setup, repeats: bool
) -> tuple[Result, list[facts.Drawn]]:
    if config.resumes and not setup.chains:
        message = f"the trainer saved nothing before the last of its {count(truth.done, 'update')}"
        return Result("", [rules.NO_CHECKPOINT((folder / CONTINUOUS).place(LOG_FILE), message)]), []
    if (config.resumes or setup.derived.unbroken) and not repeats:
        return skipped("No resume was compared, since the command does not repeat itself."), []
    if config.resumes:
        return resumes.check(folder, truth, setup.chains, config.updates)
    if setup.derived.unbroken:
        return derived_resumes.check(folder, setup.derived)
    reason = f", since {setup.derived.left_out[RESUME]}" if RESUME in setup.derived.left_out else ""
    return (
        skipped(f"No resume was tried{reason}. Give `resume`, or `--resume ARGS`, with what makes the command resume."),
        [],
    )


def _twins(config: Config, folder: Folder, setup: Setup, repeats: bool) -> dict[str, Result]:
    if not (config.same or setup.derived.twins or setup.derived.left_out):
        ways = "Give `--same ARGS` or `--against EXE`, or a [[training.same]] table."
        return {"twins": skipped(f"No twin was compared. {ways}")}
    if not repeats:
        return {"twins": skipped("No twin was compared, since the command does not repeat itself.")}
    return {"twins": twins.check(config, folder), "derived twins": derived_twins.check(folder, setup.derived)}


def _comparisons(config: Config, folder: Folder, truth: Observed) -> tuple[dict[str, Result], list[facts.Drawn]]:
    setup = folder.read(layout.SETUP_FILE, Setup)
    second, drawn = control(folder, truth)
    resume, more = _resume(config, folder, truth, setup, not second.findings)
    results = {"repeatable": second, "seed matters": _seed(folder, truth, setup), "resume": resume}
    results |= _twins(config, folder, setup, not second.findings)
    return results | {"padding": padding.check(folder, truth), **shield.check(folder)}, more + drawn


def _check(name: str, result: Result) -> Check:
    verdicts = {finding.verdict for finding in result.findings}
    return Check(name, next((own for own in (FAIL, INCOMPLETE, WARN) if own in verdicts), PASS), result.covered)


def _logs(folder: Folder) -> dict[str, str]:
    places = [own for arm in folder.children() for own in (arm, *(f"{arm}/{n}" for n in (folder / arm).children()))]
    return {name: (folder / name).place(LOG_FILE) for name in places if (folder / name).has(LOG_FILE)}


def judge(config: Config, folder: Folder) -> Outcome:
    if not (config.command or config.reference):
        return Outcome([rules.NO_COMMAND("", "the plan does not say yet how you train")])
    truth, problem = ending(folder, CONTINUOUS)
    findings = [endings.of_reference(problem) if config.reference else problem] if problem else []
    known = facts.LOGS(_logs(folder)) | OBJECTIVE(config.reference)
    if not truth.ranks:
        return Outcome([*findings, *parameters.finite(truth).findings], facts=known)
    results = {name: check(truth) for name, check in OF_ONE_RUN.items()}
    if not problem:
        findings += _unobserved(truth)
        more, drawn = _comparisons(config, folder, truth)
        results |= more
        known |= facts.CHAINS(drawn) | RESUMED(bool(more["resume"].covered))
    findings += [finding for result in results.values() for finding in result.findings]
    not_shown = [limit for result in results.values() for limit in result.not_shown]
    not_shown += sorted({f"The observer could not see {what}." for rank in truth.ranks for what in rank.unseen})
    if not all(any(update.batch for update in rank.updates) for rank in truth.ranks):
        not_shown.append(
            "The model's inputs were not seen, as when it is compiled whole or its `forward` is called directly."
        )
    if truth.miniatures:
        not_shown.append("The real model's weights, size and memory: a small random model stood in for it.")
    results = {name: result for name, result in results.items() if result != Result()}
    checks = [_check(name, result) for name, result in results.items() if result.covered]
    devices = some(sorted({rank.device for rank in truth.ranks}))
    coverage = f"{count(truth.done, 'update')} on {count(len(truth.ranks), 'rank')} ({devices})"
    coverage += f" of a miniature ({some(truth.miniatures)})" if truth.miniatures else ""
    coverage += " with no model to make a miniature of" if config.miniature and not truth.miniatures else ""
    coverage += ", which was all that it did" if truth.done < config.updates and not problem else ""
    coverage += f"; {len(checks)} of {len(results)} checks ran"
    known |= CHECKS(checks) | NOT_SHOWN(not_shown) | UPDATES(truth.done) | facts.RANKS(len(truth.ranks))
    known |= {} if truth.frameworks is None else UNUSED(frameworks.unused(truth.frameworks))
    return Outcome(findings, coverage, known)
