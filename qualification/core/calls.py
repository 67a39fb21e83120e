"""The judgement that stages share when a probe calls a function in the subject."""

from qualification.core import exits, reference
from qualification.core.findings import Finding, fail
from qualification.core.folder import Folder
from qualification.core.session import LOG_FILE


def problem(folder: Folder, stage: str, what: str, answer_file: str) -> Finding | None:
    """None if the process gave its answer and ended well."""
    if crash := exits.problem(folder, stage, f"the process that calls {what}"):
        return reference.missing_package(crash) or crash
    if not folder.has(answer_file):
        return fail(
            f"{stage}.crashed", folder.place(LOG_FILE), f"{what} ended the process", actual=exits.last_lines(folder)
        )
    return None
