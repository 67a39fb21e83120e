"""The real command line, forked from a process that has already imported it. Imports are most of a short run."""

import atexit
import functools
import gc
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

SECONDS = 500


@functools.cache
def _server(kind):
    server = subprocess.Popen(
        [sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    atexit.register(server.communicate, timeout=30)
    return server


def run(arguments, cwd, env):
    # Verifying has an interpreter, and so a hash seed, of its own, as it would on an auditor's machine.
    server = _server(arguments[:1] == ["verify"])
    with tempfile.TemporaryDirectory() as folder:
        logs = [f"{folder}/out", f"{folder}/err"]
        print(
            json.dumps([arguments, str(cwd), {k: str(v) for k, v in env.items()}, logs]), file=server.stdin, flush=True
        )
        status = int(server.stdout.readline())
        return subprocess.CompletedProcess(arguments, status, *(Path(log).read_text() for log in logs))


def _serve():
    from qualification import cli
    from qualification.engine.version import judges_digest
    from qualification.evidence import reports

    for name in cli.COMMANDS:
        cli.qualify.get_command(None, name)
    # Each run would otherwise work these out anew, though they depend on the source alone.
    judges_digest()
    for path in Path(reports.__file__).parent.glob("*.j2"):
        reports._template(path.name)
    gc.freeze()
    for line in sys.stdin:
        arguments, cwd, env, logs = json.loads(line)
        if not (child := os.fork()):
            signal.alarm(SECONDS)
            os.chdir(cwd)
            os.environ.clear()
            os.environ.update(env)
            tempfile.tempdir = None
            for descriptor, path in enumerate([os.devnull, *logs]):
                os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), descriptor)
            try:
                cli.main(arguments)
            except SystemExit as stop:
                sys.stdout.flush()
                os._exit(stop.code)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
