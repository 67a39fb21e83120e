"""Keeps a launch script that clears the machine, as with `pkill -9 python`, from ending anyone else's processes.

Each run starts with nothing of an earlier one left, so such lines have no work to do.
"""

import os
import shlex
import shutil
import threading
from collections.abc import Mapping
from pathlib import Path

_SKIPPED = 'echo "qualify: skipped, since it would end other processes: {name} $*" >&2'
# A command has a session of its own, which is all that `pkill -s 0` looks at.
_GUARDS = {
    "pkill": 'command pkill -s 0 "$@"',
    "killall": _SKIPPED.format(name="killall"),
    "ray": f'if [ "$1" = stop ]; then {_SKIPPED.format(name="ray")}; else command ray "$@"; fi',
}
_staging = threading.Lock()


def variables(shared: Path, env: Mapping[str, str]) -> dict[str, str]:
    """The variables that put the guards first. In bash they are functions too, which outlast a change of PATH."""
    folder, path = shared / "guards", env.get("PATH", os.defpath)
    without_ours = f'PATH=$(printf %s "$PATH" | tr : "\\n" | grep -vxF {shlex.quote(str(folder))} | paste -sd:)'
    with _staging:
        folder.mkdir(parents=True, exist_ok=True)
        for name, body in _GUARDS.items():
            if shutil.which(name, path=path) and not (folder / name).exists():
                (folder / name).write_text(f"#!/bin/sh\n{without_ours}\n{body}\n")
                (folder / name).chmod(0o755)
    functions = {f"BASH_FUNC_{name}%%": f"() {{ ({without_ours}; {body}); }}" for name, body in _GUARDS.items()}
    return functions | {"PATH": os.pathsep.join([str(folder), path])}
