"""Reads both splits, the training one on several cores if it is large, and records what is odd in them."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from qualification.core.command import Command
from qualification.core.folder import Recorder, to_json
from qualification.core.session import LOG_FILE, Session
from qualification.io import blend_manifest
from qualification.io.blend_manifest import Split
from qualification.io.hashing import sha256_file
from qualification.io.messages import InputError
from qualification.stages.data import repeats, scan
from qualification.stages.data.config import Config, path_of
from qualification.stages.data.records import SCAN_FILE, File, Scan
from qualification.stages.data.scan import Request, Scanner, Share

# A process takes about as long to start as to read this much.
BYTES_PER_PROCESS = 16 << 20
SECONDS_TO_ANSWER = 120
_WORKER = f"import sys, pathlib; sys.path[:] = sys.argv[2:]; import {scan.__name__} as own; own.main(pathlib.Path(sys.argv[1]))"


def _manifest(config: Config, base: Path) -> tuple[str, dict[str, Split], str]:
    """The plan's, or the one that `data prep` left above these files: its name, its files by real path, and any error."""
    train = path_of(base, config.train).absolute()
    path = path_of(base, config.manifest) if config.manifest else train.parent.parent / blend_manifest.FILE
    if not config.manifest and not (train.name == "train-split.jsonl" and path.exists()):
        return "", {}, ""
    try:
        listed = {
            os.path.realpath(path.parent / name): split for name, split in blend_manifest.read(path).splits().items()
        }
    except InputError as error:
        return "", {}, str(error)
    ours = config.manifest or os.path.realpath(train) in listed
    return (config.manifest or os.path.relpath(path, base), listed, "") if ours else ("", {}, "")


def _in_a_process(request: Request, session: Session) -> tuple[Share, bytes]:
    folder = session.scratch()
    (folder / scan.REQUEST_FILE).write_bytes(to_json(request))
    argv = [sys.executable, "-c", _WORKER, str(folder), *map(os.path.abspath, sys.path)]
    command = Command(argv, folder, os.environ, request.config.timeout + SECONDS_TO_ANSWER, folder / LOG_FILE)
    if (ended := session.launcher.run(command)).status != 0:
        said = command.log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise RuntimeError(f"a process that read {request.config.train} {ended.ending}: {said}")
    share = msgspec.convert(json.loads((folder / scan.SHARE_FILE).read_bytes()), Share)
    return share, (folder / scan.LEDGER_FILE).read_bytes()


def collect(config: Config, session: Session, out: Recorder) -> None:
    manifest, listed, bad_manifest = _manifest(config, session.base)
    paths = {role: path_of(session.base, name) for role, name in config.files.items()}
    parts = max(min(session.launcher.jobs, paths["train"].stat().st_size // BYTES_PER_PROCESS), 1)
    request = Request(config, str(session.base.absolute()), time.monotonic() + config.timeout, 0, parts)
    scanner, ledgers = Scanner(request, session.launcher.check), {role: bytearray() for role in paths}
    with ThreadPoolExecutor(parts) as pool:
        others = [
            pool.submit(_in_a_process, msgspec.structs.replace(request, part=n), session) for n in range(1, parts)
        ]
        digests = pool.map(sha256_file, paths.values())
        files: dict[str, File] = {"val": scanner.val(ledgers["val"])} if config.val else {}
        scanned = scanner.train(ledgers["train"])
        files["train"], leaks = scanned.file, scanned.leaks
        for share, ledger in (other.result() for other in others):
            files["train"].absorb(share.file)
            ledgers["train"] += ledger
            leaks += share.leaks
    told = set()
    for line, kind, match, text in sorted(leaks):
        if (kind, match) not in told:
            told.add((kind, match))
            files["val"].notice(kind, match, f"line {line} of {config.train}: {text}")
    for (role, file), digest in zip(files.items(), digests, strict=True):
        file.sha256, file.listed = digest, listed.get(os.path.realpath(paths[role]))
        repeats.notice(file, ledgers[role], paths[role], config.question_key)
        file.oddities = dict(sorted(file.oddities.items(), key=lambda named: named[1].examples[0][0]))
    out.record(SCAN_FILE, Scan(files, manifest, len(scanner.validation.phrases), bad_manifest))
