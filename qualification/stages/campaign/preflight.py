"""What is checked before any resource is taken: inputs, packages, devices, disk and memory."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

from qualification.checkpoints.llama import parameter_counts
from qualification.core import exits
from qualification.core import rules as common
from qualification.core.catalogue import Rule
from qualification.core.folder import Recorder
from qualification.core.session import Session
from qualification.core.subject import Interpreter
from qualification.io import rows
from qualification.io.messages import InputError, count, some
from qualification.io.text import MIB, decode, parse_json, read_bytes
from qualification.reference.trainable import TRAINABLE
from qualification.rewards import mathematics
from qualification.stages.campaign import rules
from qualification.stages.campaign.config import Config
from qualification.stages.campaign.state import Blocked, Needs, Node

GIB = 1 << 30
ROWS_READ = 10_000
# Two checkpoints in each of four arms, and the copy that the dye starts from.
CHECKPOINTS_ON_DISK = 9


def check_inputs(config: Config, base: Path) -> None:
    if config.model and not config.revision and not (base / Path(config.model).expanduser()).is_dir():
        raise InputError(f"{base / config.model}: `model` is not a folder; a Hub id needs its `revision`")
    path = base / Path(config.prompts).expanduser()
    if config.prompts and not path.is_file():
        raise InputError(f"{path}: `prompts` is not a file")
    if not (config.prompts and config.is_reference):
        return
    needed = {
        "label": [config.prompt_key, config.label_key],
        "math": ["question", "answer", "module"],
        "proof": ["problem"],
    }
    seen = 0
    for number, row in itertools.islice(rows.rows(path), ROWS_READ):
        seen += 1
        if absent := [
            key for key in needed.get(config.reward, [config.prompt_key]) if rows.field(row, key) in (None, "", [])
        ]:
            raise InputError(
                f"{path}:{number}: no `{absent[0]}`; the row has {some(row)}. See `prompt_key` and `label_key`"
            )
        if not isinstance(rows.field(row, config.prompt_key), str | list | None):
            raise InputError(f"{path}:{number}: `{config.prompt_key}` must be a text or a list of messages")
        try:
            if config.reward == "math":
                mathematics.score("", row)
        except mathematics.InvalidReference as error:
            raise InputError(f"{path}:{number}: {error}") from None
    if seen < 4:
        raise InputError(f"{path}: {count(seen, 'prompt')}, and a rollout takes 4")


def packages(config: Config, interpreter: Interpreter) -> None:
    wanted = {
        "torch": config.is_reference,
        "tokenizers": config.is_reference and bool(config.model),
        "huggingface-hub": bool(config.revision),
        "ray": config.launcher != "local",
        "torch-memory-saver": config.offload and config.device == "cuda",
    }
    if absent := [name for name, needed in wanted.items() if needed and name not in interpreter.installed()]:
        message = f"this campaign needs {some(absent)}, which the subject's interpreter does not have"
        raise Blocked(
            common.MISSING_PACKAGE.of("campaign"),
            absent[0],
            message,
            f"pip install {' '.join(absent)}, or name another interpreter with --python.",
        )


def model_folder(config: Config, session: Session, out: Recorder) -> str:
    if not config.revision:
        return str((session.base / Path(config.model).expanduser()).absolute()) if config.model else ""
    session.say(f"fetching {config.model}")
    request = {"id": config.model, "revision": config.revision.lower()}
    if not (folder := session.probe("hub", request, config.timeout, out)):
        hint = "Check the id, the revision and $HF_TOKEN; or download it yourself, and give its folder as `model`."
        message = "the model could not be fetched"
        raise Blocked(rules.NO_MODEL, config.model, message, hint, exits.last_lines(out.folder, 3))
    return str(folder)


def needs(config: Config, model: str) -> Needs:
    """The plan's figures, or for the reference trainer what its weights alone take, if that is more."""
    stated = Needs(int(config.disk_gib * GIB), int(config.memory_gib * GIB))
    if not (config.is_reference and model):
        return stated
    folder = Path(model)
    if absent := [
        name for name in ("config.json", "tokenizer.json", "model.safetensors*") if not any(folder.glob(name))
    ]:
        raise Blocked(rules.NO_MODEL, model, f"the model's folder has no {absent[0]}")
    path = folder / "config.json"
    try:
        sizes = parameter_counts(parse_json(decode(read_bytes(path, 16 * MIB), path), path))
    except (InputError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise Blocked(rules.NO_MODEL, path, f"the reference trainer cannot build this model: {error}") from None
    width = 4 if config.dtype == "float32" else 2
    actor = width * sizes["actor"]
    models = actor + width * sizes["critic"] * any(TRAINABLE[name].critic for name in config.names)
    on_host = models + 2 * actor if config.device == "cpu" else actor + models * config.offload
    return Needs(max(stated.disk, CHECKPOINTS_ON_DISK * models), max(stated.memory, on_host), models + actor, actor)


def require_gpus(config: Config, nodes: Sequence[Node]) -> None:
    if config.device == "cuda" and not any(node.gpus for node in nodes):
        raise Blocked(rules.NO_GPU, nodes[0].host, f"CUDA is not available: {nodes[0].why}")


def _short(rule: Rule, where: str, needed: int, found: int, hint: str = "") -> Blocked:
    what = rule.id.partition(".")[2].replace("-", " ")
    message = f"too little {what}: {needed / GIB:.1f} GiB are needed, and there are {found / GIB:.1f}"
    return Blocked(rule, where, message, hint)


def require_disk(needed: Needs, node: Node) -> None:
    if node.disk + needed.on_disk < needed.disk:
        raise _short(rules.DISK, node.host, needed.disk, node.disk)


def capacity(config: Config, needed: Needs, nodes: Sequence[Node], resources: Mapping[str, int]) -> tuple[int, int]:
    """How many objectives can run side by side, and the GPUs that each takes."""
    if lacking := next((node for node in nodes if node.missing), None):
        raise Blocked(rules.PATH, lacking.missing[0], f"{lacking.host} does not have this path")
    require_gpus(config, nodes)
    require_disk(needed, smallest := min(nodes, key=lambda node: node.disk))
    roomiest = max(nodes, key=lambda node: node.memory)
    if roomiest.memory < needed.memory:
        raise _short(rules.MEMORY, roomiest.host, needed.memory, roomiest.memory)
    limits = [len(config.names), config.side_by_side or len(config.names)]
    limits.append((smallest.disk + needed.on_disk) // max(needed.disk, 1))
    limits.append(sum({node.host: node.memory // max(needed.memory, 1) for node in nodes}.values()))
    each = max(config.gpus, resources["gpus"] // (config.side_by_side or 1)) if config.uses_ray else config.gpus
    if config.device == "cpu":
        limits.append(max(resources["cpus"] // 2, 1))
    else:
        if config.is_reference and config.distinct_gpus and resources["gpus"] > 1:
            each = 2
        if resources["gpus"] < each:
            message = f"the trainer takes {each} CUDA devices, and there are {resources['gpus']}"
            raise Blocked(rules.NO_GPU, nodes[0].host, message)
        largest, wanted = min(
            gpu.bytes for node in nodes for gpu in node.gpus
        ), needed.gpu_memory + needed.engine_memory * (each == 1)
        if largest < wanted:
            raise _short(
                rules.GPU_MEMORY,
                nodes[0].host,
                wanted,
                largest,
                "Give the rollout engine a GPU of its own." if each == 1 else "",
            )
        limits.append(resources["gpus"] // each)
    return 1 if config.uses_ray and not config.side_by_side else min(limits), each
