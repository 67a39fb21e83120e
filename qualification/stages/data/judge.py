"""The data verdict."""

from collections.abc import Iterator

from qualification.core.findings import Finding, Outcome, Verdict, fail, incomplete, warn
from qualification.core.folder import Folder
from qualification.io.questions import QUESTION_KEYS
from qualification.io.words import count
from qualification.stages.data.collect import SCAN_FILE, Config, File, Scan

# By oddity: its rule, its verdict, what is wrong with those rows, and what to do.
_RULES = {
    "malformed": ("schema", Verdict.FAIL, "not a JSON object", ""),
    "no-question": ("schema", Verdict.FAIL, "without a question", "If it is under another key, set `question_key`."),
    "missing-key": ("schema", Verdict.FAIL, "without a key that the plan requires", ""),
    "blank-answer": ("schema", Verdict.FAIL, "with a blank answer", "A grader may take anything for it, or nothing."),
    "no-answer": (
        "schema",
        Verdict.WARN,
        "without an answer, which most have",
        "To fail on it, name its key in `require`.",
    ),
    "null-answer": ("schema", Verdict.WARN, "whose answer is null", "To fail on it, name its key in `require`."),
    "placeholder": (
        "placeholder",
        Verdict.FAIL,
        "with a placeholder that was never resolved",
        "Run `qualify data prep`.",
    ),
    "duplicate": ("duplicate", Verdict.WARN, "with the question of an earlier one", ""),
    "conflict": ("conflicting-answers", Verdict.WARN, "with an earlier one's question and another answer", ""),
    "overlap": ("overlap", Verdict.FAIL, "whose question is also trained on", "Remove them from one of the splits."),
    "near": (
        "near-overlap",
        Verdict.WARN,
        "with a training question's wording",
        "This is a suspicion: the numbers may differ.",
    ),
}


def judge(config: Config, folder: Folder) -> Outcome:
    scan = folder.read(SCAN_FILE, Scan)
    findings = [
        finding for role, name in config.files.items() for finding in _file(name, scan.files[role], scan.manifest)
    ]
    parts = [" and ".join(count(scan.files[role].rows, f"{role} row") for role in reversed(config.files))]
    if scan.bad_manifest:
        findings.append(
            warn("data.manifest", config.train, "the manifest beside it could not be used", actual=scan.bad_manifest)
        )
    limits = []
    if config.val:
        leaked = scan.files["val"].oddities.get("overlap")
        parts.append(f"{leaked.count if leaked else 'no'} validation questions are trained on")
        limits += [f"Near matches were sought only for the first {scan.near_rows:,} validation rows."] * (
            scan.near_rows < scan.files["val"].with_question
        )
    else:
        limits.append("A data set was checked without a validation split, so no overlap was looked for.")
    parts.append(f"held against {scan.manifest}" if scan.manifest else "no manifest")
    return Outcome(
        findings,
        "; ".join(parts),
        {"not_shown": limits, "sha256": {role: own.sha256 for role, own in scan.files.items()}},
    )


def _file(name: str, file: File, manifest: str) -> Iterator[Finding]:
    oddities = dict(file.oddities)
    if not file.whole:
        yield incomplete(
            "data.timeout", name, f"only {count(file.rows, 'row')} were read in time", hint="Raise `timeout`."
        )
    elif not file.rows:
        yield incomplete("data.empty", name, "it has no rows, so nothing could be found in it")
    elif not file.with_question and (unasked := oddities.pop("no-question", None)):
        hint = f"It was looked for under {', '.join(QUESTION_KEYS)}. Set `question_key`."
        yield incomplete("data.no-questions", name, "no row has a question", actual=unasked.examples[0][1], hint=hint)
    if 2 * file.with_answer <= file.rows:
        oddities.pop("no-answer", None)
    for kind, own in oddities.items():
        rule, verdict, what, hint = _RULES[kind]
        # In a blend of several tasks, some may have no answer. Among rows of one shape, it is missing.
        uniform = len(file.shapes) == 1 and "agent_ref" not in file.shapes[0] and 2 * file.with_answer > file.rows
        if kind in ("no-answer", "null-answer") and uniform:
            verdict, hint = Verdict.FAIL, ""
        examples = "\n".join(f"line {line}: {' '.join(text.split())}" for line, text in own.examples)
        message = f"{own.count:,} of {count(file.rows, 'row')} in {name}: {what}"
        yield Finding(
            f"data.{rule}", verdict, where=f"{name}:{own.examples[0][0]}", message=message, actual=examples, hint=hint
        )
    if manifest and not file.listed:
        yield fail("data.manifest", name, f"{manifest} does not list this file")
    elif file.listed and (file.listed.sha256 != file.sha256 or (file.whole and file.listed.rows != file.rows)):
        sides = [f"{count(own.rows, 'row')}, sha256 {own.sha256[:16]}" for own in (file.listed, file)]
        yield fail(
            "data.manifest", name, f"it is not the file that {manifest} describes", expected=sides[0], actual=sides[1]
        )
