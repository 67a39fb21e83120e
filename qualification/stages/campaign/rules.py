"""The rules of the `campaign` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, PASS, WARN

NO_GPU = Rule(
    "campaign.no-gpu",
    (INCOMPLETE,),
    "The campaign needs more CUDA devices than there are.",
    'Run it where there is a GPU, or rehearse it with device = "cpu".',
)
NO_LAUNCHER = Rule(
    "campaign.no-launcher", (INCOMPLETE,), "SLURM cannot be reached from here.", "Run it on a login node."
)
NO_MODEL = Rule(
    "campaign.no-model",
    (INCOMPLETE,),
    "The model could not be fetched, or the reference trainer cannot build it.",
    "Check `model` and `revision`.",
)
DISK = Rule(
    "campaign.disk",
    (INCOMPLETE,),
    "The work folder has too little room for the checkpoints.",
    "Point `work` at a larger file system that the nodes share.",
)
MEMORY = Rule(
    "campaign.memory",
    (INCOMPLETE,),
    "No node has the memory that one objective needs.",
    "Use a larger node or a smaller model.",
)
GPU_MEMORY = Rule(
    "campaign.gpu-memory",
    (INCOMPLETE,),
    "The GPU has too little memory for the trainer.",
    'Use a larger GPU, fewer `response_tokens`, or args = ["--micro-batch", "1"].',
)
PATH = Rule(
    "campaign.path",
    (INCOMPLETE,),
    "A node lacks a path that the campaign needs.",
    "Every node needs it under the same path. In a container, add it to `mounts`.",
)
NODE = Rule(
    "campaign.node",
    (INCOMPLETE,),
    "A node did not join, or the subject's interpreter does not work on it.",
    "Read the node's log, which the finding quotes.",
)
SERVICE = Rule(
    "campaign.service",
    (INCOMPLETE,),
    "A service did not become healthy, or its port was taken.",
    "Read the service's log, and check its `port` and `health`.",
)
RUNNING = Rule(
    "campaign.running",
    (INCOMPLETE,),
    "Another run or job of this same campaign may still be going on.",
    "Wait for it, or cancel it.",
)
REFUSED = Rule("campaign.refused", (INCOMPLETE,), "SLURM refused the job.", "`--dry-run` prints its command.")
QUEUE = Rule("campaign.queue", (INCOMPLETE,), "The job did not start, or end, in time.", "Raise `queue_timeout`.")
BUDGET = Rule(
    "campaign.budget",
    (INCOMPLETE,),
    "The cap on GPU-hours was reached.",
    "Raise it and run again: the finished phases are kept.",
)
INPUTS_CHANGED = Rule(
    "campaign.inputs-changed",
    (INCOMPLETE,),
    "Code changed while the campaign ran.",
    "Run it from a checkout that nobody edits.",
)
LOST = Rule(
    "campaign.lost",
    (INCOMPLETE,),
    "A step or a job was lost, with its node or otherwise, more often than `retries` allows.",
    "Run it again with the same inputs, and it continues from the finished phases.",
)
UNFINISHED = Rule(
    "campaign.unfinished",
    (INCOMPLETE,),
    "A step did not start or did not finish.",
    "Run it again with the same inputs, and it continues from the finished phases.",
)
RETRIED = Rule(
    "campaign.retried",
    (WARN, PASS),
    "A step needed several tries. It warns if the trainer itself hung or was killed.",
    "Read the earlier tries, which are kept in the bundle.",
)
KEPT = Rule(
    "campaign.kept",
    (PASS,),
    "The checkpoints of an objective that did not pass were kept.",
    "Delete the folder once you have looked into it.",
)
OTHER_ENVIRONMENT = Rule(
    "campaign.other-environment",
    (FAIL,),
    "A worker has other packages or another driver than the environment that was qualified.",
    "Give every node the same environment or image, and start qualify from that one too.",
)
GPU_UNPROVEN = Rule(
    "campaign.gpu-unproven",
    (INCOMPLETE,),
    "No worker was seen to use CUDA in a step.",
    "It may have fallen back on the CPU. Workers that Ray starts must call the witness: see docs/campaigns.md.",
)
SHARED_GPU = Rule(
    "campaign.shared-gpu",
    (FAIL,),
    "Training and rollout were to have a GPU each, and shared one.",
    "Check the placement, or set `distinct_gpus = false`.",
)
OFFLOAD_UNSEEN = Rule(
    "campaign.offload-unseen",
    (INCOMPLETE,),
    "The plan asks for offload, and the trainer never paused.",
    "Check that torch-memory-saver is active.",
)
OFFLOAD_CHANGED = Rule(
    "campaign.offload-changed",
    (FAIL,),
    "The weights came back from an offload changed.",
    "Check that the paused region keeps a copy on the host.",
)
OFFLOAD_IDLE = Rule(
    "campaign.offload-idle",
    (FAIL,),
    "Pausing did not free the weights' memory.",
    "Check that the weights are allocated inside the paused region.",
)
