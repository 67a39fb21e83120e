"""Writes the sealed public summary of a bundle that verifies."""

import shutil
import tempfile
from pathlib import Path

from qualification.core.folder import to_json
from qualification.engine.verify import Verification
from qualification.engine.version import judges_digest
from qualification.evidence import reports, seal, sign, summary
from qualification.evidence.manifest import MANIFEST_FILE
from qualification.evidence.summary import Summary
from qualification.io.messages import InputError
from qualification.stages import STAGES


def publish(private: Verification, out: Path, key: Path | None) -> tuple[Summary, str]:
    """The summary and its id. The folder appears whole or not at all."""
    if not private.manifest:
        raise InputError(f"{private.folder} is a public summary already")
    if out.resolve().is_relative_to(private.folder.resolve()):
        raise InputError(f"{out} is inside the evidence, whose seal that would break")
    seal.require_empty(out)
    public = summary.build(private.manifest, private.id, judges_digest(), STAGES)
    out.absolute().parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=out.absolute().parent))
    try:
        (folder := scratch / "summary").mkdir()
        (folder / MANIFEST_FILE).write_bytes(to_json(public))
        (folder / summary.REPORT_FILE).write_bytes(reports.render_summary(public))
        identity = seal.seal(folder)
        if key:
            sign.sign(folder, key)
        folder.rename(out.resolve())
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return public, identity
