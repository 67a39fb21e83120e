"""A draft-feature export, whoever wrote it: what is on disk, and whether that keeps the contract in docs/model.md."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import msgspec

from qualification.checkpoints.files import read_file
from qualification.checkpoints.summary import Summary, summarise_all
from qualification.checkpoints.values import Tensor
from qualification.core.findings import Finding
from qualification.io.messages import InputError, some
from qualification.io.text import parse_json, read_text
from qualification.stages.model import rules

MAX_FILES = 100_000
_SIZES = {"float16": 2, "bfloat16": 2, "float32": 4}

Natural = Annotated[int, msgspec.Meta(ge=0)]
Word = Annotated[str, msgspec.Meta(min_length=1)]


class Export(msgspec.Struct, frozen=True):
    """Everything is by its path from the run's folder."""

    manifests: dict[str, str]
    tensors: dict[str, dict[str, Summary]]
    unreadable: dict[str, str]
    others: list[str]


class _Sequence(msgspec.Struct):
    sample_id: int
    token_ids: list[Natural]
    loss_mask: list[Literal[0, 1]]
    weight_versions: list[str] = []


class _Token(msgspec.Struct, frozen=True):
    sample_id: int
    token_position: int
    packed_position: int
    target_token_id: int


class _TokenMap(msgspec.Struct):
    sequences: list[_Sequence]
    sequence_offsets: list[int]
    selected_tokens: list[_Token]


class _Manifest(msgspec.Struct):
    schema_version: Literal[1]
    feature_batch_id: Word
    run_id: Word
    round_id: Natural
    policy_source_version: Word | int
    head_source_version: Word | int
    model_tag: Literal["actor", "old_actor"]
    model_config_digest: Word
    tokenizer_digest: Word
    capture_point: Literal["lm_head_input"]
    dtype: Literal["float16", "bfloat16", "float32"]
    token_map: _TokenMap
    head_snapshot_ref: str
    payload_ref: str
    byte_count: Natural
    ready: bool
    hidden_size: Natural | None = None
    tp: Literal[1] = 1
    pp: Literal[1] = 1
    cp: Literal[1] = 1
    dp: Literal[1] = 1
    layer_ids: Annotated[list[int], msgspec.Meta(max_length=0)] = []


def observe(run: Path) -> Export:
    export = Export({}, {}, {}, [])
    paths = list(itertools.islice(run.glob("round-*/*"), MAX_FILES + 1))
    if len(paths) > MAX_FILES:
        raise InputError(f"{run}: more than the limit of {MAX_FILES:,} files")
    for path in sorted(paths):
        name = path.relative_to(run).as_posix()
        try:
            if path.match("batch-*.json"):
                export.manifests[name] = read_text(path)
            elif path.suffix == ".safetensors":
                export.tensors[name] = summarise_all(
                    {k: v for k, v in read_file(path).leaves.items() if isinstance(v, Tensor)}
                )
            else:
                export.others.append(name)
        except InputError as error:
            export.unreadable[name] = str(error).removeprefix(f"{path}: ")
    return export


def _map_breaches(mapping: _TokenMap) -> Iterator[str]:
    offsets = [0, *itertools.accumulate(len(sequence.token_ids) for sequence in mapping.sequences)]
    if mapping.sequence_offsets != offsets:
        yield "its offsets are not the cumulative lengths of its sequences"
    if len({sequence.sample_id for sequence in mapping.sequences}) < len(mapping.sequences):
        yield "a sample id is repeated"
    if any(len(s.loss_mask) != len(s.token_ids) or s.loss_mask[-1:] != [0] for s in mapping.sequences):
        yield "a mask has another length than its sequence, or selects its last token"
        return
    allowed = {
        _Token(sequence.sample_id, position, offset + position, sequence.token_ids[position + 1])
        for sequence, offset in zip(mapping.sequences, offsets, strict=False)
        for position, chosen in enumerate(sequence.loss_mask)
        if chosen
    }
    if stray := next((token for token in mapping.selected_tokens if token not in allowed), None):
        yield f"the token at position {stray.token_position} of sample {stray.sample_id} is masked, or has the wrong target or packed position"
    if not 0 < len(set(mapping.selected_tokens)) == len(mapping.selected_tokens):
        yield "it selects no token, or one twice"


def _target(export: Export, name: str, reference: str) -> str | None:
    """A reference may start from the manifest's folder, from the run's or from above it, and may not leave the round."""
    path, folder = PurePosixPath(reference), PurePosixPath(name).parent
    inside = not path.is_absolute() and ".." not in path.parts and path.parent.name in ("", folder.name)
    return str(folder / path.name) if inside and str(folder / path.name) in export.tensors else None


def _breaches(export: Export, name: str, manifest: _Manifest) -> Iterator[str]:
    if manifest.policy_source_version != manifest.head_source_version:
        yield "the head and the features are of different versions"
    if not name.startswith("round-") or name.partition("/")[0].removeprefix("round-").lstrip("0") != str(
        manifest.round_id
    ).lstrip("0"):
        yield f"it lies in another round's folder than that of round {manifest.round_id}"
    yield from _map_breaches(manifest.token_map)
    found = {}
    for key, reference in (("features", manifest.payload_ref), ("weight", manifest.head_snapshot_ref)):
        tensor = export.tensors.get(_target(export, name, reference) or "", {}).get(key)
        if not tensor or len(tensor.shape or ()) != 2:
            yield f"{reference!r} is not a file of this round with a matrix named `{key}`"
            return
        if tensor.nans or tensor.infinities or tensor.zero:
            yield f"`{key}` in {reference} is not finite, or is all zeros"
        found[key] = tensor
    vocabulary, hidden = found["weight"].shape or ()
    tokens = manifest.token_map.selected_tokens
    if (found["features"].dtype, found["features"].shape) != (
        manifest.dtype,
        (len(tokens), hidden),
    ) or manifest.hidden_size not in (None, hidden):
        yield f"the features are {found['features'].dtype}{list(found['features'].shape or ())}, for {len(tokens)} selected tokens of {manifest.dtype} and a hidden size of {manifest.hidden_size or hidden}"
    if manifest.byte_count != (size := len(tokens) * hidden * _SIZES[manifest.dtype]):
        yield f"`byte_count` is {manifest.byte_count:,}, not {size:,}"
    if any(token.target_token_id >= vocabulary for token in tokens):
        yield f"a target is outside the head's {vocabulary:,} rows"


def _parsed(name: str, text: str) -> _Manifest | str:
    try:
        fields: Any = parse_json(text, name)
        return msgspec.convert(fields, _Manifest)
    except (InputError, msgspec.ValidationError) as error:
        return str(error)


def check(export: Export, place: str, budget: int | None) -> tuple[list[Finding], int]:
    """And how many batches keep the contract."""
    problems = {name: [error] for name, error in export.unreadable.items()}
    ready: dict[str, _Manifest] = {}
    findings = []
    for name, text in export.manifests.items():
        if isinstance(manifest := _parsed(name, text), str):
            problems[name] = [manifest]
        elif manifest.ready:
            problems[name], ready[name] = list(_breaches(export, name, manifest)), manifest
        else:
            message = "this batch is not marked ready, so it was not checked"
            findings.append(rules.DRAFT_NOT_READY(f"{place}/{name}", message))
    rounds: dict[str, list[str]] = defaultdict(list)
    for name in (name for name in ready if not problems[name]):
        rounds[name.partition("/")[0]].append(name)
    for folder, names in rounds.items():
        batches = [ready[name] for name in names]
        head = export.tensors[_target(export, names[0], batches[0].head_snapshot_ref) or ""]["weight"]
        if len({(batch.head_source_version, batch.head_snapshot_ref) for batch in batches}) > len(
            {b.head_snapshot_ref for b in batches}
        ):
            problems[folder] = ["its batches share one head and are of several versions"]
        elif len({batch.feature_batch_id for batch in batches}) < len(batches) or len(
            {b.payload_ref for b in batches}
        ) < len(batches):
            problems[folder] = ["two of its batches have one id or one payload"]
        elif (
            budget and (size := head.elements * _SIZES.get(head.dtype, 8) + sum(b.byte_count for b in batches)) > budget
        ):
            problems[folder] = [f"its head and batches have {size:,} bytes, over the budget of {budget:,}"]
    findings += [rules.DRAFT_CONTRACT(f"{place}/{name}", "; ".join(texts)) for name, texts in problems.items() if texts]
    unclaimed = [
        n for n in export.tensors if "/batch-" in n and n.removesuffix(".safetensors") + ".json" not in export.manifests
    ]
    if leftovers := [
        *unclaimed,
        *(n for n in export.others if any(word in n for word in ("partial", "tmp", "/batch-"))),
    ]:
        message = "an export did not end, and left files"
        findings.append(rules.DRAFT_PARTIAL(f"{place}/{leftovers[0]}", message, actual=some(leftovers)))
    if not ready and not any(problems.values()):
        findings.append(rules.DRAFT_EMPTY(place, "there is no finished round-N/batch-XXXX.json in it"))
    return findings, sum(not problems[name] for name in ready)
