"""Compares two bundles that verify."""

from collections.abc import Iterator

import msgspec

from qualification.core.folder import Folder, to_json
from qualification.core.stage import Trained
from qualification.core.subject import SUBJECT_FILE, Interpreter
from qualification.engine.judge import entry_folder, sealed_plan
from qualification.engine.verify import Verification
from qualification.evidence import changes, matching
from qualification.evidence.changes import Changes, Table
from qualification.io.messages import InputError
from qualification.stages import STAGES


def compare(first: Verification, second: Verification) -> Changes:
    if bool(first.summary) != bool(second.summary):
        raise InputError(
            "one is a public summary and the other is full evidence; publish that one too, and compare those"
        )
    matches = matching.between(first.manifest, second.manifest) if first.manifest and second.manifest else {}
    training = {} if first.summary else dict(_training(Folder(first.folder), Folder(second.folder)))
    before, after = first.summary or first.manifest, second.summary or second.manifest
    assert before and after
    found = changes.between(_tables(first), _tables(second))
    return msgspec.structs.replace(found, matches=matches, training=training, lost_checks=changes.lost(before, after))


def _training(first: Folder, second: Folder) -> Iterator[tuple[str, Trained]]:
    plan = sealed_plan(first)
    for name, stage in STAGES.items():
        for entry in plan.entries(name):
            if trained := stage.trained(entry, *(bundle / entry_folder(name, entry) for bundle in (first, second))):
                yield name if entry.name == name else f"{name} {entry.name}", trained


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
