"""The rules of the resume check."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, PASS, WARN

DIVERGED = Rule(
    "resume.diverged",
    (FAIL,),
    "A run that was saved and resumed differs from an unbroken one.",
    "Look for state that lives only in memory: a buffer, a generator, a position in the data, a controller, a frozen reference.",
)
CHECKPOINT_UNREAD = Rule(
    "resume.checkpoint-unread",
    (FAIL,),
    "A resume from an altered checkpoint ends with the same weights, so it does not read it.",
    "Many trainers start afresh, in silence, when they do not find a checkpoint. Check the resume flag and path. One that falls back to an older checkpoint when a digest of its own differs looks the same.",
)
RESTARTED = Rule(
    "resume.restarted",
    (FAIL,),
    "The trace shows a resumed run doing an update again.",
    "It starts from zero, or from an older checkpoint.",
)
NOT_FINITE = Rule(
    "resume.not-finite",
    (FAIL, WARN),
    "Saved values are NaN or infinite. A constant infinity, a growing log and a plain number that was always NaN only warn.",
    'Find the update that produced them. If they are meant, as in a mask, assign the key: groups = { other = ["KEY"] }.',
)
NO_CHECKPOINT = Rule(
    "resume.no-checkpoint",
    (FAIL, INCOMPLETE),
    "A phase exited 0 without saving. It fails if the continuous arm did save.",
    "Check `checkpoint`, and that the trainer saves when it reaches {stop}. {step0} counts from zero.",
)
UNREADABLE = Rule(
    "resume.unreadable",
    (INCOMPLETE,),
    "A checkpoint cannot be read.",
    "Check that the save ends before the trainer exits.",
)
IGNORED_STOP = Rule(
    "resume.ignored-stop",
    (INCOMPLETE,),
    "The trainer ran past {stop}, so the resume had less to do.",
    "The trainer must exit at {stop}.",
)
NOT_REPEATABLE = Rule(
    "resume.not-repeatable",
    (INCOMPLETE,),
    "Two unbroken runs differ, so a resume cannot be blamed.",
    "Seed every generator, avoid iterating over sets, and use deterministic kernels; or state a `tolerance`.",
)
NO_LEARNING = Rule(
    "resume.no-learning",
    (INCOMPLETE,),
    "The update after the split had no gradient or moved nothing, so the check could not have failed.",
    "Give it a learning rate above zero at that update, and rewards that differ within a batch.",
)
NO_WEIGHTS = Rule(
    "resume.no-weights",
    (INCOMPLETE,),
    "The checkpoint holds nothing that was taken for weights.",
    'Point `checkpoint` at them, or say which keys they are: groups = { weights = ["GLOB"] }.',
)
GROUP_UNSEEN = Rule(
    "resume.group-unseen",
    (INCOMPLETE,),
    "A state group in `require` was not seen.",
    "If it is saved under a name that was not recognised, assign it with `groups`.",
)
NAMED_ONLY = Rule(
    "resume.named-only",
    (PASS,),
    "A required group was found only by the names of keys that move as such state does.",
    "Assign the keys with `groups`, so that the claim rests on the plan.",
)
NOT_DYED = Rule(
    "resume.not-dyed",
    (INCOMPLETE,),
    "No weights could be altered, so nothing shows that the checkpoint is read.",
    "The weights must be non-zero floating-point values in a known format, in files under {out}.",
)
DYE_REFUSED = Rule(
    "resume.dye-refused",
    (INCOMPLETE, PASS),
    "The trainer refused the altered checkpoint, which shows that it is read but not that it is used.",
    "If the trainer checks a digest of its own, set `accept_dye_refusal = true`.",
)
DYE_HIDDEN = Rule(
    "resume.dye-hidden",
    (INCOMPLETE,),
    "The effect of altering the checkpoint is within the tolerance, so a restart from zero would pass too.",
    "Tighten the tolerance, or check that the resume loads.",
)
LOG_DIFFERS = Rule(
    "resume.log-differs",
    (WARN,),
    "All training state is equal, but a logged value is not.",
    "Restore the logger's state, or name the key in `ignore`.",
)
SAVE_CHANGES_RUN = Rule(
    "resume.save-changes-run",
    (FAIL,),
    "A run that saves often ends elsewhere than one that saves once.",
    "Look for a random draw, a step, a cast or a mode change in the save.",
)
SAVES_UNSEEN = Rule(
    "resume.saves-unseen",
    (INCOMPLETE,),
    "Nothing shows that one run saved on the way and the other did not.",
    "The trainer must obey {save_every}, and keep each checkpoint under its own {step}.",
)
TORN_CHECKPOINT = Rule(
    "resume.torn-checkpoint",
    (FAIL,),
    "After a kill during a save, the trainer resumes wrongly and exits 0.",
    "Write to a temporary name, rename it last, and treat a missing or unreadable part as an error.",
)
KILL_LOSES_RUN = Rule(
    "resume.kill-loses-run",
    (WARN,),
    "A kill during a save can leave no whole checkpoint.",
    "Keep the old checkpoint until the new one is whole.",
)
KILL_NOT_RUN = Rule(
    "resume.kill-not-run",
    (INCOMPLETE,),
    "No save was interrupted.",
    "The save must be written under {out}, on this host, by the command or a process that it starts.",
)
KILL_NOT_DYED = Rule(
    "resume.kill-not-dyed",
    (PASS,),
    "The kill scenario ran without an altered checkpoint, so a silent restart from zero was not looked for.",
    "Check that by hand.",
)
BAD_TRACE = Rule("resume.bad-trace", (INCOMPLETE,), "The trace cannot be read.", "See docs/trace.md.")
NO_TRACE = Rule(
    "resume.no-trace", (INCOMPLETE,), "The plan names a trace, and a phase wrote none.", "See docs/trace.md."
)
TRACE_GAP = Rule(
    "resume.trace-gap",
    (INCOMPLETE,),
    "The trace does not cover the updates that a phase was asked for.",
    "Write the events of every update, counted from the start of the run.",
)
BRANCH_UNREACHED = Rule(
    "resume.branch-unreached",
    (WARN, PASS),
    "A clip or a gate never acted in this run.",
    "Take more steps per rollout, or a higher learning rate.",
)
IGNORED = Rule(
    "resume.ignored", (PASS,), "Keys were not compared, as the plan says.", "Check that none of them is training state."
)
UNUSED_IGNORE = Rule("resume.unused-ignore", (WARN,), "A pattern in `ignore` matches no key.", "Correct or remove it.")
ASSIGNED = Rule(
    "resume.assigned", (PASS,), "The plan assigns keys to a state group.", "Check that the assignment is right."
)
NOT_STATE = Rule(
    "resume.not-state",
    (PASS,),
    "Stamps of a known layout, and options that hold what the commands passed, were not compared.",
    "Nothing needs doing.",
)
TOLERANCE = Rule(
    "resume.tolerance",
    (PASS,),
    "The plan lets a group differ. The message gives the largest gap beside the control's own noise.",
    "Keep it as tight as the noise allows.",
)
RESHARDED = Rule(
    "resume.resharded",
    (PASS,),
    "On another number of ranks, state that each rank has its own of was not compared.",
    "Also run an entry without `resume_ranks`.",
)
COMPARED_AS_BYTES = Rule(
    "resume.compared-as-bytes",
    (PASS,),
    "Files of unknown format were compared by their bytes.",
    "Nothing needs doing, unless they differ for no reason.",
)
COLD_START = Rule(
    "resume.cold-start",
    (PASS,),
    "Warm start would not have equalled a cold one, so every phase started cold.",
    "Remove the reason if the check is too slow.",
)
CPU_SHIM = Rule(
    "resume.cpu-shim",
    (PASS,),
    "Megatron ran on the CPU through a shim, so its CUDA kernels were not checked.",
    "Run a campaign on a GPU.",
)
UNSEEDED = Rule(
    "resume.unseeded",
    (WARN,),
    "The trainer saves generators that it never seeds. They had no effect on this run, so they were not compared.",
    "Seed them if a longer run, or another configuration, draws from them.",
)
