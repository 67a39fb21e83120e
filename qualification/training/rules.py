"""The rules of the `training` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, WARN

RESUME_DIVERGED = Rule(
    "training.resume-diverged",
    (FAIL, WARN),
    "A resumed run does not continue as the unbroken one did. `where` starts with the first link that differs. A derived "
    "resume only warns of a link that its framework is not meant to save.",
    "Save that state with the checkpoint, and restore it last.",
)
RESUME_CRASHED = Rule(
    "training.resume-crashed",
    (WARN,),
    "The framework saved a checkpoint at qualify's request, and then crashed when it was asked to resume from it.",
    "Read the log. Give `resume` if your command resumes in a way of its own.",
)
RESUME_ROUNDED = Rule(
    "training.resume-rounded",
    (WARN,),
    "On more than two ranks, a resumed run's gradient differs by rounding alone, with all of its state equal.",
    "A new process may sum over the ranks in another order. Check the resume on two ranks to compare it bit for bit.",
)
OLDER_CHECKPOINT = Rule(
    "training.older-checkpoint",
    (WARN,),
    "The resume continued exactly, but from an earlier update than the last one that was saved.",
    "Check how the latest checkpoint is chosen. As text, 9 sorts after 10.",
)
NO_CHECKPOINT = Rule(
    "training.no-checkpoint",
    (INCOMPLETE,),
    "A resume was asked for, but the trainer saved nothing before the last update that was watched.",
    "Make it save more often, or raise `updates` past its first save.",
)
NOT_SAME = Rule(
    "training.not-same",
    (FAIL, WARN),
    "A twin's raw gradient, learning rate or weights part from the command's by more than rounding. It is a warning where "
    "a framework's mean of losses scales a summed loss, or an epoch's short last window.",
    "See that both take the same rows in each update, and how each scales and averages its loss.",
)
TWIN_UNFIT = Rule(
    "training.twin-unfit",
    (INCOMPLETE,),
    "A twin cannot be compared: it may differ rightly, or rounding alone is as large as a fault would be.",
    "Compare them without sampling, noise or batch statistics, and in float32.",
)
PADDING = Rule(
    "training.padding",
    (FAIL,),
    "Padding, or a neighbour in a packed row, changes a row's scores.",
    "Give the model a mask and positions that leave the padding out, and an attention that keeps packed sequences apart.",
)
LOGPROB_GAP = Rule(
    "training.logprob-gap",
    (FAIL, WARN),
    "The trainer scores sampled tokens otherwise than the sampler did, at the same weights. A cut such as top-p that "
    "changes log-probabilities by less than 0.2 is a warning.",
    "Score with the sampler's temperature, mask and positions, without dropout, and sample without top-k or top-p.",
)
NOT_SAMPLED = Rule(
    "training.not-sampled",
    (FAIL,),
    "The loss has tokens that the sampler did not draw at that place.",
    "Train on the sampled ids, not on their text encoded again, and keep prompts and tool results out of the mask.",
)
AFTER_STOP = Rule(
    "training.after-stop",
    (FAIL, WARN),
    "Tokens after a stop id are in the loss. It is a warning if the model declares that id and the sampler goes past it.",
    "Give the sampler and the loss's mask the same stop ids, and all of the model's.",
)
STALE_SAMPLER = Rule(
    "training.stale-sampler",
    (FAIL,),
    "The sampler's copy of the model does not hold the trainer's newest weights.",
    "Copy the weights after each step and before each rollout. If the lag is meant, waive this.",
)
UNTRAINED = Rule(
    "training.untrained-parameter",
    (FAIL, WARN),
    "A parameter should learn and does not: it gets no gradient, is in no optimizer, has every step rounded away, or "
    "was made anew and then frozen.",
    "If it is meant to stay as it is, set `requires_grad` to false.",
)
STALE_GRADIENT = Rule(
    "training.stale-gradient",
    (FAIL,),
    "An update starts on the gradient of the one before it.",
    "Clear the gradients of every optimizer between a step and the next backward pass.",
)
REPLICAS_DIFFER = Rule(
    "training.replicas-differ",
    (FAIL,),
    "Ranks that should hold the same weights do not.",
    "Check that gradients are averaged before each step, and that the ranks start from the same weights.",
)
SAME_DATA = Rule(
    "training.same-data",
    (FAIL, WARN),
    "Data-parallel ranks, loader workers or samplers give the same rows or the same random draws.",
    "Give each rank and worker its own share of the rows, and its own seed for what it draws.",
)
SAME_ORDER = Rule(
    "training.same-order",
    (WARN,),
    "A loader that is meant to shuffle repeats its order each epoch.",
    "See that `set_epoch` reaches the sampler, or that its generator is not seeded again.",
)
ROWS_LOST = Rule(
    "training.rows-lost",
    (WARN,),
    "An epoch leaves out more of the data set than a short last batch explains.",
    "Check how the sampler divides the rows among the ranks.",
)
ROWS_REPEATED = Rule(
    "training.rows-repeated",
    (WARN,),
    "An epoch gives some rows more often than others, and more of them than padding explains.",
    "Check the sampler. If it draws with replacement on purpose, waive this.",
)
NOT_FINITE = Rule(
    "training.not-finite",
    (FAIL, WARN),
    "A loss, a gradient or a weight is NaN or infinite. It is a warning if training goes on with finite weights.",
    "Look at that update's batch, and for a division by zero or a logarithm of zero.",
)
SEED_IGNORED = Rule(
    "training.seed-ignored",
    (WARN,),
    "With another value for the command's seed, every update is the same.",
    "Pass the seed on to the generators, and see that nothing seeds them again with a constant.",
)
NOT_REPEATABLE = Rule(
    "training.not-repeatable",
    (INCOMPLETE,),
    "Two runs of the same command differ, so a resume cannot be compared with either.",
    "Seed every generator, keep sets out of the data's order, and ask torch for deterministic algorithms.",
)
NO_UPDATES = Rule(
    "training.no-updates",
    (INCOMPLETE,),
    "No step of a PyTorch optimizer was seen.",
    "Give the command that trains. It must keep PYTHONPATH, and run Python without -I, -E or -S.",
)
UNOBSERVED = Rule(
    "training.unobserved",
    (INCOMPLETE,),
    "Part of the training could not be observed: a rank, or the values of the trained tensors.",
    "Run all ranks on this host, with parameters that are ordinary tensors.",
)
WOULD_WRITE = Rule(
    "training.would-write",
    (INCOMPLETE,),
    "The command could not go on without changing a file that qualify could not give it a private copy of.",
    "Point that output at {out}, a folder that each arm gets for itself.",
)
WOULD_CONNECT = Rule(
    "training.would-connect",
    (INCOMPLETE,),
    "The command could not go on without a host or a server that was not opened for it.",
    "Name it with `--allow`, or in `allow` in the plan. Every run of the command will then really reach it.",
)
NO_COMMAND = Rule(
    "training.no-command",
    (INCOMPLETE,),
    "`qualify init` found no training command, and none has been put into the plan.",
    "Write your command in place of `pending`, or delete the table to check the environment alone.",
)
