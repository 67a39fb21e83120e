"""The data verdict."""

from collections.abc import Iterator

from qualification.core import rules as common
from qualification.core.facts import NOT_SHOWN, Fact
from qualification.core.findings import FAIL, WARN, Finding, Outcome
from qualification.core.folder import Folder
from qualification.io.messages import count
from qualification.io.questions import QUESTION_KEYS
from qualification.stages.data import rules
from qualification.stages.data.config import Config
from qualification.stages.data.records import SCAN_FILE, File, Scan

# By oddity: its rule, its verdict, what is wrong with those rows, and what to do.
_REQUIRE = "To fail on it, name its key in `require`."
_RULES = {
    "malformed": (rules.SCHEMA, FAIL, "not a JSON object", ""),
    "no-question": (rules.SCHEMA, FAIL, "without a question", "If it is under another key, set `question_key`."),
    "missing-key": (rules.SCHEMA, FAIL, "without a key that the plan requires", ""),
    "blank-answer": (rules.SCHEMA, FAIL, "with a blank answer", "A grader may take anything for it, or nothing."),
    "no-answer": (rules.SCHEMA, WARN, "without an answer, which most have", _REQUIRE),
    "null-answer": (rules.SCHEMA, WARN, "whose answer is null", _REQUIRE),
    "placeholder": (rules.PLACEHOLDER, FAIL, "with a placeholder that was never resolved", ""),
    "duplicate": (rules.DUPLICATE, WARN, "with the question of an earlier one", ""),
    "conflict": (rules.CONFLICTING_ANSWERS, WARN, "with an earlier one's question and another answer", ""),
    "overlap": (rules.OVERLAP, FAIL, "whose question is also trained on", ""),
    "near": (rules.NEAR_OVERLAP, WARN, "with a training question's wording", ""),
}


def judge(config: Config, folder: Folder) -> Outcome:
    scan = folder.read(SCAN_FILE, Scan)
    findings = [
        finding for role, name in config.files.items() for finding in _file(name, scan.files[role], scan.manifest)
    ]
    parts = [" and ".join(count(scan.files[role].rows, f"{role} row") for role in reversed(config.files))]
    if scan.bad_manifest:
        message = "the manifest beside it could not be used"
        findings.append(rules.MANIFEST(config.train, message, WARN, actual=scan.bad_manifest))
    limits = []
    if config.val:
        leaked = scan.files["val"].oddities.get("overlap")
        parts.append(f"{leaked.count if leaked else 'no'} validation questions are trained on")
        if scan.near_rows < scan.files["val"].with_question:
            limits.append(f"Near matches were sought only for the first {scan.near_rows:,} validation rows.")
    else:
        limits.append("A data set was checked without a validation split, so no overlap was looked for.")
    parts.append(f"held against {scan.manifest}" if scan.manifest else "no manifest")
    digests = Fact("sha256", dict[str, str])({role: file.sha256 for role, file in scan.files.items()})
    return Outcome(findings, "; ".join(parts), NOT_SHOWN(limits) | digests)


def _file(name: str, file: File, manifest: str) -> Iterator[Finding]:
    oddities = dict(file.oddities)
    if not file.whole:
        yield common.TIMEOUT.of("data")(name, f"only {count(file.rows, 'row')} were read in time")
    elif not file.rows:
        yield rules.EMPTY(name, "it has no rows, so nothing could be found in it")
    elif not file.with_question and (unasked := oddities.pop("no-question", None)):
        hint = f"It was looked for under {', '.join(QUESTION_KEYS)}. Set `question_key`."
        yield rules.NO_QUESTIONS(name, "no row has a question", actual=unasked.examples[0][1], hint=hint)
    if 2 * file.with_answer <= file.rows:
        oddities.pop("no-answer", None)
    for kind, oddity in oddities.items():
        rule, verdict, what, hint = _RULES[kind]
        # In a blend of several tasks, some may have no answer. Among rows of one shape, it is missing.
        uniform = len(file.shapes) == 1 and "agent_ref" not in file.shapes[0] and 2 * file.with_answer > file.rows
        if kind in ("no-answer", "null-answer") and uniform:
            verdict, hint = FAIL, ""
        examples = "\n".join(f"line {line}: {' '.join(text.split())}" for line, text in oddity.examples)
        message = f"{oddity.count:,} of {count(file.rows, 'row')} in {name}: {what}"
        yield rule(f"{name}:{oddity.examples[0][0]}", message, verdict, hint, actual=examples)
    if manifest and not file.listed:
        yield rules.MANIFEST(name, f"{manifest} does not list this file")
    elif file.listed and (file.listed.sha256 != file.sha256 or (file.whole and file.listed.rows != file.rows)):
        sides = [f"{count(side.rows, 'row')}, sha256 {side.sha256[:16]}" for side in (file.listed, file)]
        yield rules.MANIFEST(name, f"it is not the file that {manifest} describes", expected=sides[0], actual=sides[1])
