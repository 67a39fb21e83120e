"""The `[campaign]` table."""

import re
from typing import Annotated, Literal

import msgspec

from qualification.checkpoints.policy import Tolerance
from qualification.core.stage import Argv, Entry, Seconds, Text
from qualification.io import placeholders, tables
from qualification.launch import slurm
from qualification.reference.trainable import SYNCHRONOUS, TRAINABLE
from qualification.resume import config as resume_check
from qualification.training.config import Config as Training

Count = Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]
Amount = Annotated[int, msgspec.Meta(ge=0, le=1_000_000)]
Port = Annotated[int, msgspec.Meta(ge=1, le=65535)]
Gibibytes = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
Word = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,39}$")]

RESUME_STEPS = ("continuous", "control", "split", "resumed", "dye", "examine")
SHAPE = ("nodes", "training_nodes", "rollout_nodes", "gpus_per_node")
SERVICE_VALUES = {"python": "", "port": 1, "master": "", "nodes": 1, "gpus": 1, "het_group": 1, "zero_based_group": 0}
_OURS = re.compile(
    r"--(?:job-name|nodes|time|gres|output|wrap|array|requeue|wait|export|clusters?)(?:=|$)|-[JNtoaWM]|[^-]"
)


class Ray(msgspec.Struct, frozen=True):
    address: str = ""
    nodes: Count = 1


class Slurm(msgspec.Struct, frozen=True):
    training_nodes: Count = 1
    rollout_nodes: Amount = 0
    gpus_per_node: Amount = 1
    segment: Count | None = None
    account: str = ""
    partition: str = ""
    time: str = "04:00:00"
    queue_timeout: Seconds = 24 * 3600
    options: tuple[Text, ...] = ()
    container: str = ""
    mounts: tuple[Text, ...] = ()
    ray_port: Port = 6379
    gres: bool | None = None

    def __post_init__(self) -> None:
        if not slurm.minutes(self.time):
            raise ValueError("`time` must be above zero, which SLURM takes for no limit")
        if self.segment and (self.nodes % self.segment or self.training_nodes % self.segment):
            sizes = f"the {self.training_nodes} training nodes and all {self.nodes} nodes"
            raise ValueError(f"{sizes} must both be multiples of `segment`, {self.segment}")
        if taken := next(filter(_OURS.match, self.options), None):
            raise ValueError(
                f"`options` cannot have {taken!r}: write each as --name=value, and set the shape by its keys"
            )

    @property
    def nodes(self) -> int:
        return self.training_nodes + self.rollout_nodes


class Service(msgspec.Struct, frozen=True):
    name: Word
    command: Argv
    count: Annotated[int, msgspec.Meta(ge=1, le=127)] = 1
    nodes: Count = 1
    gpus_per_node: Amount = 0
    port: Port = 5000
    health: Annotated[str, msgspec.Meta(pattern=r"^/\S*$")] = "/health"
    health_timeout: Seconds = 1800
    container: str = ""
    mounts: tuple[Text, ...] = ()

    def __post_init__(self) -> None:
        placeholders.check("command", self.command, SERVICE_VALUES)


class Config(Entry, frozen=True, kw_only=True):
    timeout: Seconds = 3600
    objectives: Annotated[tuple[Word, ...], msgspec.Meta(min_length=1, max_length=32)] | None = None
    device: Literal["cuda", "cpu"] = "cuda"
    launcher: Literal["local", "ray", "slurm"] = "local"
    updates: Annotated[int, msgspec.Meta(ge=2, le=1_000_000)] = 3
    logprob_bound: Annotated[float, msgspec.Meta(ge=0, le=1000)] = 0.03
    diagnose: bool = False

    model: str = ""
    revision: str = ""
    prompts: str = ""
    prompt_key: Text = "prompt"
    label_key: Text = "label"
    reward: Text = "label"
    dtype: Literal["float32", "bfloat16"] = "float32"
    group_size: Annotated[int, msgspec.Meta(ge=2, le=4096)] = 4
    response_tokens: Count = 48
    offload: bool = False
    distinct_gpus: bool = True
    args: tuple[str, ...] = ()

    training: Annotated[tuple[Training, ...], msgspec.Meta(max_length=32)] = ()

    train: tuple[str, ...] = ()
    resume: tuple[str, ...] = ()
    checkpoint: Text | tuple[Text, ...] = ()
    trace: str = ""
    uses_ray: bool = False
    gpus: Count = 1
    require: tuple[str, ...] = ()
    ignore: tuple[Text, ...] = ()
    groups: dict[str, tuple[Text, ...]] = {}
    tolerance: dict[str, float | Tolerance] = {}
    max_policy_lag: Amount | None = None
    accept_dye_refusal: bool = False

    work: str = ""
    max_gpu_hours: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None
    retries: Annotated[int, msgspec.Meta(ge=0, le=20)] = 1
    side_by_side: Count | None = None
    disk_gib: Gibibytes = 0
    memory_gib: Gibibytes = 0
    ray: Ray = Ray()
    slurm: Slurm = Slurm()
    services: tuple[Service, ...] = ()

    def __post_init__(self) -> None:
        if self.revision and not re.fullmatch(r"[0-9a-fA-F]{40}", self.revision):
            raise ValueError("`revision` must be a commit's full id, 40 hex digits, since a branch or a tag can move")
        if self.revision and not re.fullmatch(r"[\w.-]+(/[\w.-]+)?", self.model):
            raise ValueError("with a `revision`, `model` must be a Hub id such as owner/name")
        if len(set(self.names)) < len(self.names) or self.name.lower() in self.names or "campaign" in self.names:
            raise ValueError("`objectives` must differ from one another, and from the campaign's own name")
        if len({service.name.lower().replace("-", "_") for service in self.services}) < len(self.services):
            raise ValueError("two services have one name")
        for table, default in (("ray", Ray()), ("slurm", Slurm())):
            if getattr(self, table) != default and self.launcher != table:
                raise ValueError(f'[campaign.{table}] needs launcher = "{table}"')
        if self.ray.nodes > 1 and not self.ray.address:
            raise ValueError("an embedded Ray has one node; give the `address` of a cluster")
        if (
            self.launcher == "slurm"
            and self.device == "cuda"
            and self.slurm.nodes * self.slurm.gpus_per_node < self.gpus
        ):
            raise ValueError("the job has fewer GPUs than the trainer needs")
        if self.training:
            return self._check_training()
        if self.is_reference:
            self._check_reference()
        else:
            self._check_commands()
        for name in self.names:
            self.check_of(name)

    def _check_training(self) -> None:
        if any(entry.stand_in is True for entry in self.training):
            raise ValueError("a campaign speaks for real GPUs, so [[campaign.training]] cannot have `stand_in = true`")
        others = ("objectives", "train", "resume", "checkpoint", "trace", "model", "prompts", "args", "offload")
        if given := [key for key in others if getattr(self, key)]:
            raise ValueError(f"[[campaign.training]] brings its own command, so the campaign cannot have `{given[0]}`")
        if odd := next((name for name in self.names if not re.fullmatch(r"[a-z][\w-]{0,39}", name, re.ASCII)), None):
            raise ValueError(f"{odd!r} cannot name a campaign's entry; use letters, digits, - and _")
        if self.uses_ray and self.launcher == "local":
            raise ValueError("`uses_ray` needs the ray or the slurm launcher")

    def _check_reference(self) -> None:
        known = list(TRAINABLE)
        if unknown := next((name for name in self.names if name not in known), None):
            raise ValueError(f"the reference trainer has no objective `{unknown}`; {tables.suggestion(unknown, known)}")
        if bool(self.model) != bool(self.prompts):
            raise ValueError("give both `model` and `prompts`, or neither for the tiny fixture")
        if self.offload and (eager := [name for name in self.names if TRAINABLE[name].asynchronous]):
            raise ValueError(f"{eager[0]} trains while it samples, so it has no time to `offload`")
        if self.uses_ray or self.gpus > 1:
            raise ValueError("`uses_ray` and `gpus` are for a trainer of your own")
        if self.reward not in ("label", "math", "proof") and not re.fullmatch(r"[\w.]+:[\w.]+", self.reward):
            raise ValueError('`reward` is "label", "math", "proof" or "module:function"')

    def _check_commands(self) -> None:
        used = placeholders.used((*self.train, *self.resume))
        if self.args or self.offload:
            raise ValueError("`args` and `offload` are for the reference trainer; put yours in `train` and `resume`")
        if len(self.names) > 1 and "objective" not in used:
            raise ValueError("`train` must use {objective}, or every objective would be the same run")
        if absent := [key for key in ("model", "prompts") if key in used and not getattr(self, key)]:
            raise ValueError(f"the commands use {{{absent[0]}}}, so the campaign needs a `{absent[0]}`")
        if self.uses_ray and self.launcher == "local":
            raise ValueError("`uses_ray` needs the ray or the slurm launcher")

    @property
    def is_reference(self) -> bool:
        return not (self.training or self.train or self.resume or self.checkpoint)

    @property
    def names(self) -> tuple[str, ...]:
        if self.training:
            numbered = enumerate(self.training, 1)
            return tuple(entry.name.lower() or f"training-{number}".removesuffix("-1") for number, entry in numbered)
        usual = SYNCHRONOUS if self.is_reference else ("trainer",)
        return tuple(name.lower() for name in self.objectives or usual)

    @property
    def steps(self) -> tuple[str, ...]:
        """Of each objective or entry, in order."""
        return ("training",) if self.training else RESUME_STEPS

    @property
    def environments(self) -> list[dict[str, str]]:
        return [env for entry in self.training for env in entry.environments]

    def training_of(self, name: str) -> Training:
        return self.training[self.names.index(name)]

    @property
    def lends(self) -> tuple[str, ...]:
        return self.names

    @property
    def split(self) -> int:
        return self.updates - 1

    def check_of(self, objective: str) -> resume_check.Config:
        """The resume check of one objective, as far as its judge needs it."""
        shared = ("timeout", "updates", "logprob_bound", "max_policy_lag", "require", "ignore", "groups", "tolerance")
        of_trainer = ("train", "resume", "checkpoint", "trace", "accept_dye_refusal")
        fields = {key: getattr(self, key) for key in (*shared, *of_trainer)}
        return resume_check.Config(name=objective, reference=objective if self.is_reference else None, **fields)
