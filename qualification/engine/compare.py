"""Compares two bundles that verify."""

import msgspec

from qualification.core.folder import Folder, to_json
from qualification.core.subject import SUBJECT_FILE, Interpreter
from qualification.engine.judge import sealed_plan
from qualification.engine.verify import Verification
from qualification.evidence import changes, matching
from qualification.evidence.changes import Changes, Table
from qualification.io.messages import InputError


def compare(first: Verification, second: Verification) -> Changes:
    if bool(first.summary) != bool(second.summary):
        raise InputError(
            "one is a public summary and the other is full evidence; publish that one too, and compare those"
        )
    matches = matching.between(first.manifest, second.manifest) if first.manifest and second.manifest else {}
    return msgspec.structs.replace(changes.between(_tables(first), _tables(second)), matches=matches)


def _tables(verified: Verification) -> dict[str, Table]:
    if verified.summary or not verified.manifest:
        assert verified.summary
        return changes.tables(verified.summary)
    bundle = Folder(verified.folder)
    plan = sealed_plan(bundle)
    parts = {"subject": plan.subject, **{f"{s} {e.name}": e for s, entries in plan.stages.items() for e in entries}}
    parts |= {f"waive {waiver.rule} {waiver.where}": waiver for waiver in plan.waivers}
    settings = {
        f"{place}: {key}": to_json(value, None).decode().strip()
        for place, part in parts.items()
        for key, value in msgspec.structs.asdict(part).items()
        if value not in ("", (), {}, None)
    }
    # Every run records its packages, whether or not `deps` was among its stages.
    packages = {name: found.version for name, found in bundle.read(SUBJECT_FILE, Interpreter).installed().items()}
    return changes.tables(verified.manifest) | {"packages": packages, "plan": settings}
