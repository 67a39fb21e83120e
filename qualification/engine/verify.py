"""Checks a bundle's seal, judges its raw files again, and holds the result against what the bundle claims."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from qualification import __version__
from qualification.core import plan as plans
from qualification.core.findings import FAIL, Finding, Verdict
from qualification.core.folder import Folder, to_json
from qualification.core.plan import Plan
from qualification.engine.auditor_plan import weaker, with_unrun
from qualification.engine.judge import judge, sealed_plan
from qualification.engine.version import judges_digest
from qualification.evidence import manifest as files
from qualification.evidence import reports, rules, seal, sign, summary
from qualification.evidence.manifest import Manifest, Run
from qualification.evidence.summary import Summary
from qualification.io.messages import InputError, PlanError, some
from qualification.io.text import parse_json
from qualification.stages import STAGES

UNCHECKED = (
    "What is shown here was recomputed. The wording of manifest.json and of the reports could not be checked, so do "
    "not rely on those files; --report writes a new one."
)


@dataclass(frozen=True)
class Demands:
    """What the auditor asks for beyond an intact bundle."""

    signers: Path | None = None
    plan: Path | None = None
    commit: str | None = None
    private: Path | None = None
    strict: bool = False
    """Warnings fail, whether or not they did in the run."""


@dataclass
class Verification:
    folder: Path
    id: str = ""
    problems: list[Finding] = field(default_factory=list)
    """If there is any, the evidence does not verify and nothing else here can be relied on."""
    notes: list[str] = field(default_factory=list)
    signer: str = ""
    manifest: Manifest | None = None
    """As judged again now."""
    claimed: Manifest | None = None
    """Only to be held against the other. Nothing is shown or published from it."""
    summary: Summary | None = None
    reports_checked: bool = False

    @property
    def verdict(self) -> Verdict:
        result = self.manifest or self.summary
        return FAIL if self.problems or not result else result.verdict


def verify(folder: Path, demands: Demands = Demands()) -> Verification:
    if not folder.is_dir():
        raise InputError(f"{folder}: not a folder")
    if demands.commit is not None and not re.fullmatch(r"[0-9a-fA-F]{7,64}", demands.commit):
        raise PlanError(f"--commit takes at least 7 hex digits of a commit's id, not {demands.commit!r}")
    auditor_plan = plans.load(demands.plan, STAGES)[0] if demands.plan else None
    contents, result, bundle = seal.contents(folder), Verification(folder), Folder(folder)
    result.id, result.problems = seal.check(folder, contents)
    if demands.signers and not result.problems:
        signer = sign.check(folder, demands.signers)
        result.signer, result.problems = (signer, []) if isinstance(signer, str) else ("", [signer])
    elif bundle.has(seal.SIGNATURE) and not demands.signers:
        result.notes.append("The bundle has a signature, which was not checked; pass --signers to check it.")
    if result.problems:
        return result
    try:
        claim = parse_json(bundle.bytes(files.MANIFEST_FILE), files.MANIFEST_FILE)
        if not isinstance(claim, dict) or claim.get("format") != files.FORMAT:
            raise InputError(f"{files.MANIFEST_FILE}: not evidence format {files.FORMAT}; a newer qualify may read it")
        public = claim.get("kind") == summary.KIND
        if public:
            _check_summary(bundle, contents, result)
        else:
            _judge_again(bundle, claim, contents, result, auditor_plan, demands.strict)
    except (InputError, PlanError) as error:
        result.problems.append(rules.UNREADABLE(str(error).partition(":")[0], str(error)))
        return result
    if public:
        _check_against_private(result, demands)
    elif demands.private:
        raise PlanError(f"--private goes with a public summary, and {folder} is itself the full evidence")
    if demands.commit:
        result.problems += _commit(result, demands.commit.lower())
    return result


def _judge_again(
    bundle: Folder,
    claim: dict[str, Any],
    contents: seal.Contents,
    result: Verification,
    auditor_plan: Plan | None,
    strict: bool,
) -> None:
    run, claimed = bundle.read(files.RUN_FILE, Run), bundle.read(files.MANIFEST_FILE, Manifest)
    plan = sealed_plan(bundle)
    if not set(plans.select(plan, run.requested)) == set(run.stages) >= set((bundle / files.STAGES_FOLDER).children()):
        raise InputError(f"{files.RUN_FILE}: its stages are not those that the plan and the bundle's folders have")
    raw = {name: size for name, size in contents.sizes.items() if name not in (files.MANIFEST_FILE, *reports.FILES)}
    result.manifest, result.claimed = (manifest := judge(bundle, plan, run, raw)), claimed

    same_judges = run.judges == judges_digest()
    versions = (
        f"sealed by qualify {run.qualify} ({run.judges[:12]}), judged again by {__version__} ({judges_digest()[:12]})"
    )
    for place, said, found in _verdicts(claimed, manifest):
        if same_judges or summary.claims_more(said, found):
            rule = rules.FALSE_VERDICT if same_judges else rules.JUDGES_DIFFER
            message = "the claimed verdict is not what the raw files give" + ("" if same_judges else f"; {versions}")
            result.problems.append(rule(place, message, expected=found, actual=said))
        else:
            result.notes.append(f"{place} was sealed as {said}; today's rules give {found}.")
    if not same_judges:
        result.notes.append(f"Another build of the judges: {versions}. {UNCHECKED}")
    if not result.problems:
        recomputed = parse_json(to_json(manifest), files.MANIFEST_FILE)
        keys = {**claim, **recomputed} if same_judges else ("subject", "nonce", "created", "sizes", "environment")
        differing = [key for key in keys if claim.get(key) != recomputed.get(key)]
        if differing := differing or list(_overclaimed(claimed, manifest)):
            message = f"the manifest is not what the raw files give, in: {some(differing)}"
            result.problems.append(rules.FALSE_MANIFEST(files.MANIFEST_FILE, message))
        elif same_judges:
            result.problems += _altered(bundle, reports.render(manifest, STAGES))
            result.reports_checked = True
    if strict and not run.strict:
        result.manifest = manifest = judge(bundle, plan, msgspec.structs.replace(run, strict=True), raw)
    if auditor_plan:
        result.problems += weaker(plan, auditor_plan, run)
        result.manifest = with_unrun(manifest, auditor_plan)


def _overclaimed(claimed: Manifest, found: Manifest) -> Iterator[str]:
    """What no build of the judges would have written."""
    if (claimed.scope.strict, claimed.scope.stages) != (found.scope.strict, found.scope.stages):
        yield "scope"
    if found.scope.not_shown and not claimed.scope.not_shown:
        yield "what is not shown"
    if any(found.versions.get(name, version) != version for name, version in claimed.versions.items()):
        yield "versions"


def _verdicts(claimed: Manifest, found: Manifest) -> Iterator[tuple[str, str, str]]:
    """Where the two disagree."""

    def listed(manifest: Manifest) -> dict[str, str]:
        stages = {f"stages/{name}": stage.verdict for name, stage in manifest.stages.items()}
        return {"verdict": manifest.verdict, **stages}

    said, actual = listed(claimed), listed(found)
    for place in {**said, **actual}:
        if said.get(place) != actual.get(place):
            yield place, str(said.get(place, "absent")), str(actual.get(place, "absent"))


def _altered(bundle: Folder, rendered: dict[str, bytes]) -> list[Finding]:
    wrong = [name for name, data in rendered.items() if not bundle.has(name) or bundle.bytes(name) != data]
    return [rules.FALSE_REPORT(name, "this report does not say what the manifest says") for name in wrong]


def _check_summary(bundle: Folder, contents: seal.Contents, result: Verification) -> None:
    result.summary = public = bundle.read(files.MANIFEST_FILE, Summary)
    if extra := sorted(contents.sizes.keys() - {files.MANIFEST_FILE, summary.REPORT_FILE}):
        result.problems.append(rules.ADDED(extra[0], "a public summary has no such file"))
    if not summary.is_consistent(public):
        result.problems.append(rules.FALSE_VERDICT("verdict", "the verdicts are not what their own parts give"))
    elif public.judges == judges_digest():
        result.problems += _altered(bundle, {summary.REPORT_FILE: reports.render_summary(public)})
        result.reports_checked = True


def _check_against_private(result: Verification, demands: Demands) -> None:
    assert result.summary
    if not demands.private:
        if demands.plan:
            raise PlanError("a public summary has no plan to hold against --plan; give its evidence with --private")
        result.notes.append("This is a public summary: its verdicts were not recomputed. Pass --private to do that.")
        if demands.strict:
            result.summary = summary.strictly(result.summary)
        return
    private = verify(demands.private)
    demanded = Demands(plan=demands.plan, strict=demands.strict)
    held = verify(demands.private, demanded) if demanded != Demands() else private
    result.notes += held.notes
    result.problems += [msgspec.structs.replace(p, where=f"{demands.private}/{p.where}") for p in held.problems]
    if held.problems:
        return
    if private.id != result.summary.private_id or not private.manifest:
        ids: dict[str, Any] = {"expected": result.summary.private_id, "actual": private.id}
        result.problems.append(rules.OTHER_BUNDLE(str(demands.private), "the summary is of other evidence", **ids))
    elif differing := summary.untrue(
        result.summary, summary.build(private.manifest, private.id, judges_digest(), STAGES), STAGES
    ):
        message = f"it is not what the private evidence gives, in: {some(differing)}"
        result.problems.append(rules.FALSE_SUMMARY(files.MANIFEST_FILE, message))
    elif result.summary.not_shown != list(private.manifest.scope.not_shown):
        result.notes.append("The summary lists other limits than today's judges do. Go by those of the evidence.")
    result.manifest = held.manifest


def _commit(result: Verification, wanted: str) -> Iterator[Finding]:
    record = result.summary or (result.manifest and result.manifest.subject)
    assert record
    if not record.commit.startswith(wanted):
        actual = record.commit or "no commit"
        yield rules.OTHER_COMMIT("subject", "the evidence is of another commit", expected=wanted, actual=actual)
    elif record.dirty:
        yield rules.DIRTY("subject", "the tree had uncommitted changes, so the evidence is not of that commit alone")
