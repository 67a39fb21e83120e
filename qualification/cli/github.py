"""Annotations and the step summary, when running in GitHub Actions."""

import contextlib
import os
import sys
from pathlib import Path

from qualification.core.findings import WARN
from qualification.evidence.manifest import Manifest
from qualification.evidence.reports import MARKDOWN_FILE, view

MAX_ANNOTATIONS = 50
MAX_SUMMARY_BYTES = 900_000  # GitHub drops a summary of more than 1 MiB whole.


def _data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def announce(manifest: Manifest, folder: Path) -> None:
    # The runner reads commands on stderr too, which leaves stdout to --json.
    if os.environ.get("GITHUB_ACTIONS") == "true":
        for finding in view.attention(manifest)[:MAX_ANNOTATIONS]:
            level = "warning" if finding.verdict is WARN and not manifest.scope.strict else "error"
            if finding.waived:
                level = "notice"
            title = _data(f"{finding.rule} ({finding.name})").replace(":", "%3A").replace(",", "%2C")
            body = "\n".join([finding.message, *(f"{name}: {text}" for name, text in view.details(finding))])
            print(f"::{level} title={title}::{_data(body)}", file=sys.stderr)
    if target := os.environ.get("GITHUB_STEP_SUMMARY"):
        with contextlib.suppress(OSError), open(target, "ab") as file:
            file.write((folder / MARKDOWN_FILE).read_bytes()[:MAX_SUMMARY_BYTES].rpartition(b"\n")[0] + b"\n\n")
