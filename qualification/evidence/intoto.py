"""A bundle's verdict as an unsigned in-toto test-result statement, for cosign or actions/attest to sign."""

from typing import Any

from qualification.core.facts import PIN, REHEARSAL, STAND_INS
from qualification.core.findings import PASS, WARN, Verdict
from qualification.evidence.manifest import PLAN_FILE, Manifest
from qualification.evidence.seal import SUMS


def _state(verdict: Verdict, warned: bool) -> str:
    if verdict is not PASS:
        return "FAILED"
    return "WARNED" if warned else "PASSED"


def statement(manifest: Manifest, identity: str, plan_digest: str) -> dict[str, Any]:
    """The predicate cannot say "not run", so incomplete is exported as failed."""
    results: dict[str, list[str]] = {"PASSED": [], "WARNED": [], "FAILED": []}
    doubts = {(stage, f.name) for stage, f in manifest.findings() if f.verdict is WARN or f.waived}
    for stage in manifest.stages:
        for name, entry in manifest.entries(stage).items():
            state = _state(entry.verdict, (stage, name) in doubts)
            label = f"{stage}/{name}" + (" (CPU rehearsal)" if REHEARSAL.of(entry.facts) else "")
            results[state].append(label if STAND_INS.of(entry.facts) is None else f"{label} (on stand-ins)")
    subjects = [{"name": SUMS, "digest": {"sha256": identity}}]
    # A commit with changes on top of it is not what was tested.
    if manifest.subject.commit and not manifest.subject.dirty:
        subjects.append({"name": manifest.subject.name, "digest": {"gitCommit": manifest.subject.commit}})
    for name, entry in manifest.having(PIN).items():
        if (pin := PIN.of(entry.facts)) and pin.commit and not pin.patch and entry.verdict is PASS:
            subjects.append({"name": name, "digest": {"gitCommit": pin.commit, "dirHash": pin.digest}})
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": subjects,
        "predicateType": "https://in-toto.io/attestation/test-result/v0.1",
        "predicate": {
            "result": _state(manifest.verdict, bool(doubts)),
            "configuration": [{"name": PLAN_FILE, "digest": {"sha256": plan_digest}}],
            **{f"{state.lower()}Tests": names for state, names in results.items()},
        },
    }
