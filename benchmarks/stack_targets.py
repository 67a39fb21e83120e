"""The speed of a whole check of a real RL stack, on stand-ins and in a network that has only loopback."""

import json
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import QUALIFY, ROOT, Row, against, run

VERL_PYTHON = ROOT / ".venv-verl/bin/python"
_SECONDS = 3000


def _seconds_by_kind(bundle: Path) -> dict[str, list[float]]:
    found = defaultdict(list)
    for record in sorted(bundle.glob("stages/training/*/**/exit.json")):
        name = record.relative_to(bundle).parts[3]
        kind = "resume" if "split" in name or "unbroken" in name else name.partition("-")[0]
        found[kind].append(float(json.loads(record.read_bytes())["seconds"]))
    return found


def verl(scratch: Path) -> Iterator[Row]:
    sys.path.insert(0, str(ROOT / "tests"))
    from support import clusters, stacks

    stacks.prepare(scratch, VERL_PYTHON)
    command, bundle = [*stacks.VERL, "trainer.total_training_steps=3"], scratch / "bundle"
    with clusters.network() as network, tempfile.TemporaryDirectory() as short:  # Ray's sockets need a short path.
        variables = [f"PATH={VERL_PYTHON.parent}:{os.environ['PATH']}", f"TMPDIR={short}", "HF_HUB_OFFLINE=1"]
        check = [QUALIFY, "check", "--out", bundle, "--", *command]
        ours = run([*network.prefix, "env", *variables, *check], scratch, deadline=_SECONDS)
    seconds = _seconds_by_kind(bundle)
    for kind, each in seconds.items():
        print(f"{kind}: {len(each)} runs, {sum(each):.0f} s")
    # It cannot run here without stand-ins, so its cold run is the check's own first.
    yield against("A bare `check` of verl's GRPO", ours, "its cold run of three updates", seconds["continuous"][0], 4)
