"""The rules of the `campaign` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, PASS, WARN

NO_GPU = Rule(
    "campaign.no-gpu",
    (INCOMPLETE,),
    "The campaign needs more CUDA devices than there are.",
    'Run it where there is a GPU, or rehearse it with device = "cpu".',
    why="Kernels, NCCL and offloading have faults that no CPU run shows, and they remain unchecked.",
)
NO_LAUNCHER = Rule(
    "campaign.no-launcher",
    (INCOMPLETE,),
    "SLURM cannot be reached from here.",
    "Run it on a login node.",
    why="No job was submitted, so nothing is known of how the trainer behaves on the cluster's nodes.",
)
NO_MODEL = Rule(
    "campaign.no-model",
    (INCOMPLETE,),
    "The model could not be fetched, or the reference trainer cannot build it.",
    "Check `model` and `revision`.",
    why="Every phase needs the model, so going on would hold GPUs only to fail while loading it.",
)
DISK = Rule(
    "campaign.disk",
    (INCOMPLETE,),
    "The work folder has too little room for the checkpoints.",
    "Point `work` at a larger file system that the nodes share.",
    why="The disk would fill during a save, after GPU time has been spent, and could break other jobs that write to "
    "it.",
)
MEMORY = Rule(
    "campaign.memory",
    (INCOMPLETE,),
    "No node has the memory that one objective needs.",
    "Use a larger node or a smaller model.",
    why="The kernel would kill the trainer partway, which wastes the allocation and looks like a crash of your code.",
)
GPU_MEMORY = Rule(
    "campaign.gpu-memory",
    (INCOMPLETE,),
    "The GPU has too little memory for the trainer.",
    'Use a larger GPU, fewer `response_tokens`, or args = ["--micro-batch", "1"].',
    why="The trainer would run out of memory in its first updates, and you would pay for the start-up without getting "
    "a verdict.",
)
PATH = Rule(
    "campaign.path",
    (INCOMPLETE,),
    "A node lacks a path that the campaign needs.",
    "Every node needs it under the same path. In a container, add it to `mounts`.",
    why="A rank on that node cannot find its code, data or checkpoint, and the other ranks wait for it while they "
    "hold their GPUs.",
)
NODE = Rule(
    "campaign.node",
    (INCOMPLETE,),
    "A node did not join, or the subject's interpreter does not work on it.",
    "Read the node's log, which the finding quotes.",
    why="A distributed job needs all of its nodes. A real run on this allocation would hang or fail at its start too.",
)
SERVICE = Rule(
    "campaign.service",
    (INCOMPLETE,),
    "A service did not become healthy, or its port was taken.",
    "Read the service's log, and check its `port` and `health`.",
    why="A trainer without its grader or engine stalls, or gets errors in place of rewards. On a taken port it might "
    "talk to another job's server.",
)
RUNNING = Rule(
    "campaign.running",
    (INCOMPLETE,),
    "Another run or job of this same campaign may still be going on.",
    "Wait for it, or cancel it.",
    why="Two runs in one work folder would overwrite each other's checkpoints, and spend the GPU-hours twice.",
)
REFUSED = Rule(
    "campaign.refused",
    (INCOMPLETE,),
    "SLURM refused the job.",
    "`--dry-run` prints its command.",
    why="Nothing ran on the cluster. A real job with the same account, partition and resources is likely to be "
    "refused too.",
)
QUEUE = Rule(
    "campaign.queue",
    (INCOMPLETE,),
    "The job did not start, or end, in time.",
    "Raise `queue_timeout`.",
    why="The phases that did not run are unchecked. A long wait can also mean that the job asks for resources that "
    "the partition cannot give.",
)
BUDGET = Rule(
    "campaign.budget",
    (INCOMPLETE,),
    "The cap on GPU-hours was reached.",
    "Raise it and run again: the finished phases are kept.",
    why="The cap protects your allocation, but the phases that were left may be the very ones that would show a "
    "fault.",
)
INPUTS_CHANGED = Rule(
    "campaign.inputs-changed",
    (INCOMPLETE,),
    "Code changed while the campaign ran.",
    "Run it from a checkout that nobody edits.",
    why="Its phases may have run different code, so a difference between them cannot be blamed on the resume, and a "
    "pass belongs to no one commit.",
)
LOST = Rule(
    "campaign.lost",
    (INCOMPLETE,),
    "A step or a job was lost, with its node or otherwise, more often than `retries` allows.",
    "Run it again with the same inputs, and it continues from the finished phases.",
    why="The comparison lacks that step. A node or a partition that loses jobs this often will interrupt a long run "
    "as well.",
)
UNFINISHED = Rule(
    "campaign.unfinished",
    (INCOMPLETE,),
    "A step did not start or did not finish.",
    "Run it again with the same inputs, and it continues from the finished phases.",
    why="A resume is judged by comparing whole runs, so the steps that did finish do not show that it works.",
)
RETRIED = Rule(
    "campaign.retried",
    (WARN, PASS),
    "A step needed several tries. It warns if the trainer itself hung or was killed.",
    "Read the earlier tries, which are kept in the bundle.",
    why="A hang that shows once in a few short phases is likely to come back many times in a run of weeks.",
)
KEPT = Rule(
    "campaign.kept",
    (PASS,),
    "The checkpoints of an objective that did not pass were kept.",
    "Delete the folder once you have looked into it.",
    why="They let you find the cause without paying for the run again, but they can be large, and take up the shared "
    "disk until they are deleted.",
)
OTHER_ENVIRONMENT = Rule(
    "campaign.other-environment",
    (FAIL,),
    "A worker has other packages or another driver than the environment that was qualified.",
    "Give every node the same environment or image, and start qualify from that one too.",
    why="The checks of the environment say nothing of that worker, and ranks with different libraries can compute "
    "different numbers or fail to communicate.",
)
GPU_UNPROVEN = Rule(
    "campaign.gpu-unproven",
    (INCOMPLETE,),
    "No worker was seen to use CUDA in a step.",
    "It may have fallen back on the CPU. Workers that Ray starts must call the witness: see docs/campaigns.md.",
    why="A trainer that fell back on the CPU can pass every comparison, and you would trust GPU code that never ran.",
)
SHARED_GPU = Rule(
    "campaign.shared-gpu",
    (FAIL,),
    "Training and rollout were to have a GPU each, and shared one.",
    "Check the placement, or set `distinct_gpus = false`.",
    why="The transfer of weights between devices was not tested. In a real run the two would compete for one GPU's "
    "memory while another stands idle.",
)
OFFLOAD_UNSEEN = Rule(
    "campaign.offload-unseen",
    (INCOMPLETE,),
    "The plan asks for offload, and the trainer never paused.",
    "Check that torch-memory-saver is active.",
    why="The pause and the restore were not tested. A full-size run that counts on them would run out of memory when "
    "the engine starts.",
)
OFFLOAD_CHANGED = Rule(
    "campaign.offload-changed",
    (FAIL,),
    "The weights came back from an offload changed.",
    "Check that the paused region keeps a copy on the host.",
    why="The trainer goes on from damaged weights after each rollout, and no error is raised.",
)
OFFLOAD_IDLE = Rule(
    "campaign.offload-idle",
    (FAIL,),
    "Pausing did not free the weights' memory.",
    "Check that the weights are allocated inside the paused region.",
    why="A small model fits all the same. At full size, the engine needs that memory and the run fails for lack of "
    "it.",
)
