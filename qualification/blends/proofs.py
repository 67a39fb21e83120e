"""Raw proof problems, as rows for NeMo Gym's proof agent."""

import json
import os
from pathlib import Path

from qualification.io import atomic, rows
from qualification.io.messages import InputError, some
from qualification.rewards.proof import prompts


def convert(source: Path, target: Path, field: str, agent: str, force: bool) -> int:
    """How many rows were written."""
    if os.path.lexists(target) and not force:
        raise InputError(f"{target} exists and was left alone; pass --force to replace it")
    written = 0
    with atomic.writing(target, overwrite=force) as file:
        for number, row in rows.rows(source):
            if not isinstance(problem := rows.field(row, field), str) or not problem.strip():
                raise InputError(
                    f"{source}:{number}: no text in `{field}`; the row has {some(row)}. See --problem-field"
                )
            message = {"role": "user", "content": prompts.prover(problem)}
            converted = {
                "agent_ref": {"name": agent},
                "responses_create_params": {"input": [message]},
                "problem": problem,
            }
            file.write(json.dumps(converted, ensure_ascii=False).encode(errors="backslashreplace") + b"\n")
            written += 1
        if not written:
            raise InputError(f"{source}: it has no rows")
    return written
