"""Records the config and what its checkpoint holds, and has the subject measure the modules (reference/inspection.py)."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec

from qualification.checkpoints.files import read_file
from qualification.checkpoints.values import Tensor
from qualification.core import reference
from qualification.core.folder import Recorder
from qualification.core.session import Session
from qualification.core.subject import Subject
from qualification.io.messages import InputError
from qualification.io.text import MIB, decode, parse_json, read_bytes
from qualification.stages.model import draft, miniature
from qualification.stages.model.config import Config

SOURCE_FILE, SEEN_FILE, DRAFT_FILE, OWN_DRAFT_FILE = "source.json", "seen.json", "draft.json", "own-draft.json"
ROLES = ("actor", "critic")


class Source(msgspec.Struct, frozen=True):
    config: dict[str, Any]
    blob: str
    miniature: dict[str, Any]
    stored: dict[str, list[int]] | None = None
    """The shapes in a checkpoint folder's safetensors."""
    damage: str = ""


def _place(config: Config, base: Path) -> Path:
    return reference.STACK / f"{config.reference}.json" if config.reference else base / Path(config.config).expanduser()


def _read(place: Path) -> tuple[dict[str, Any], str]:
    """The config and its Git blob id."""
    path = place / "config.json" if place.is_dir() else place
    data = read_bytes(path, 16 * MIB)
    miniature.check(fields := parse_json(decode(data, path), path), path)
    return fields, hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()


def check_inputs(config: Config, base: Path) -> None:
    if config.has_model:
        _read(_place(config, base))
    if config.transformers and not any(_place(config, base).glob("*.safetensors")):
        raise InputError(f"{_place(config, base)}: `transformers` needs a folder with safetensors weights")


def describe(config: Config, subject: Subject) -> list[str]:
    modules = config.build or "the reference modules"
    model = f"{subject.python}: build {config.config or config.reference} from {modules}, on the meta device and in miniature"
    return [
        *([model] if config.has_model else []),
        *([f"read the draft features in {config.draft}"] if config.draft else []),
    ]


def _source(place: Path) -> Source:
    fields, blob = _read(place)
    source = Source(fields, blob, {} if miniature.unsupported(fields) else miniature.of(fields))
    index = place / "model.safetensors.index.json"
    try:
        shards = sorted(place.glob("*.safetensors"))
        if index.exists():
            shards = sorted(
                {place / Path(name).name for name in parse_json(read_bytes(index), index)["weight_map"].values()}
            )
        leaves = {name: leaf for shard in shards for name, leaf in read_file(shard).leaves.items()}
    except (InputError, KeyError, TypeError, AttributeError) as error:
        return msgspec.structs.replace(source, damage=str(error))
    shapes = {name: list(leaf.shape) for name, leaf in leaves.items() if isinstance(leaf, Tensor)}
    return msgspec.structs.replace(source, stored=shapes if shards else None)


def collect(config: Config, session: Session, out: Recorder) -> None:
    if config.draft:
        out.record(DRAFT_FILE, draft.observe(session.base / config.draft), indent=None)
    if not config.has_model:
        return
    place = _place(config, session.base)
    out.record(SOURCE_FILE, source := _source(place), indent=None)
    if not source.miniature and not config.build:
        return
    export, small = session.scratch() / "export", source.miniature
    request = reference.calling(session.shared, "inspection:inspect", config.fault) | {
        "own_function": config.build,
        "config": source.config,
        "miniature": small,
        "weights": {
            role: {k: w.tolist() for k, w in miniature.weights(small, role).items()} for role in ROLES if small
        },
        "tokens": miniature.TOKENS,
        "pieces": miniature.PIECES,
        "export": str(export),
        "megatron": config.megatron,
        "transformers": str(place) if config.transformers else "",
    }
    if (seen := session.probe("invoke", request, config.timeout, out, preload=reference.TORCH)) is not None:
        out.record(SEEN_FILE, seen, indent=None)
    if export.exists():
        out.record(OWN_DRAFT_FILE, draft.observe(export), indent=None)
