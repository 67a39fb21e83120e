"""The rules of the resume check."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, PASS, WARN

DIVERGED = Rule(
    "resume.diverged",
    (FAIL,),
    "A run that was saved and resumed differs from an unbroken one.",
    "Look for state that lives only in memory: a buffer, a generator, a position in the data, a controller, a frozen reference.",
    why="Long runs are interrupted often. Each restart then changes the training, so the result depends on when the "
    "job was preempted and cannot be had again.",
)
CHECKPOINT_UNREAD = Rule(
    "resume.checkpoint-unread",
    (FAIL,),
    "A resume from an altered checkpoint ends with the same weights, so it does not read it.",
    "Many trainers start afresh, in silence, when they do not find a checkpoint. Check the resume flag and path. One that falls back to an older checkpoint when a digest of its own differs looks the same.",
    why="After an interruption, the job would throw away the training that was saved, and still exit as if it had "
    "resumed.",
)
RESTARTED = Rule(
    "resume.restarted",
    (FAIL,),
    "The trace shows a resumed run doing an update again.",
    "It starts from zero, or from an older checkpoint.",
    why="Each interruption makes you pay again for updates that were done. A job that is preempted often may never "
    "get to its end.",
)
NOT_FINITE = Rule(
    "resume.not-finite",
    (FAIL, WARN),
    "Saved values are NaN or infinite. A constant infinity, a growing log and a plain number that was always NaN only warn.",
    'Find the update that produced them. If they are meant, as in a mask, assign the key: groups = { other = ["KEY"] }.',
    why="A NaN in the weights or the optimizer comes back with every resume. Once the older checkpoints are rotated "
    "away, the run cannot be recovered.",
)
NO_CHECKPOINT = Rule(
    "resume.no-checkpoint",
    (FAIL, INCOMPLETE),
    "A phase exited 0 without saving. It fails if the continuous arm did save.",
    "Check `checkpoint`, and that the trainer saves when it reaches {stop}. {step0} counts from zero.",
    why="A job that exits 0 without saving loses its work, and you find out only when you need the checkpoint.",
)
UNREADABLE = Rule(
    "resume.unreadable",
    (INCOMPLETE,),
    "A checkpoint cannot be read.",
    "Check that the save ends before the trainer exits.",
    why="Its state could not be compared. If the file is really cut short, your trainer cannot resume from it either.",
)
IGNORED_STOP = Rule(
    "resume.ignored-stop",
    (INCOMPLETE,),
    "The trainer ran past {stop}, so the resume had less to do.",
    "The trainer must exit at {stop}.",
    why="The updates that the resumed process should have done were done before the break, so lost state would not "
    "show in them.",
)
NOT_REPEATABLE = Rule(
    "resume.not-repeatable",
    (INCOMPLETE,),
    "Two unbroken runs differ, so a resume cannot be blamed.",
    "Seed every generator, avoid iterating over sets, and use deterministic kernels; or state a `tolerance`.",
    why="A lost optimizer state or data position shows only as a difference between runs, and here it cannot be told "
    "from chance.",
)
NO_LEARNING = Rule(
    "resume.no-learning",
    (INCOMPLETE,),
    "The update after the split had no gradient or moved nothing, so the check could not have failed.",
    "Give it a learning rate above zero at that update, and rewards that differ within a batch.",
    why="When nothing is learnt after the resume, a trainer that lost its optimizer or its place in the data can end "
    "with the same weights as a sound one.",
)
NO_WEIGHTS = Rule(
    "resume.no-weights",
    (INCOMPLETE,),
    "The checkpoint holds nothing that was taken for weights.",
    'Point `checkpoint` at them, or say which keys they are: groups = { weights = ["GLOB"] }.',
    why="Counters and settings can agree while the models differ, so equal checkpoints would not show that the model "
    "resumes.",
)
GROUP_UNSEEN = Rule(
    "resume.group-unseen",
    (INCOMPLETE,),
    "A state group in `require` was not seen.",
    "If it is saved under a name that was not recognised, assign it with `groups`.",
    why="You asked for this state to be covered. If it is really not saved, it starts afresh at each resume, which a "
    "few updates may not reveal.",
)
NAMED_ONLY = Rule(
    "resume.named-only",
    (PASS,),
    "A required group was found only by the names of keys that move as such state does.",
    "Assign the keys with `groups`, so that the claim rests on the plan.",
    why="A name can mislead. If these keys hold something else, the state that you require may not be saved at all.",
)
NOT_DYED = Rule(
    "resume.not-dyed",
    (INCOMPLETE,),
    "No weights could be altered, so nothing shows that the checkpoint is read.",
    "The weights must be non-zero floating-point values in a known format, in files under {out}.",
    why="A seeded trainer that ignores its checkpoint and starts from zero also ends equal to the unbroken run, so "
    "equality alone would pass it.",
)
DYE_REFUSED = Rule(
    "resume.dye-refused",
    (INCOMPLETE, PASS),
    "The trainer refused the altered checkpoint, which shows that it is read but not that it is used.",
    "If the trainer checks a digest of its own, set `accept_dye_refusal = true`.",
    why="A trainer can verify a checkpoint and still start from zero. With a fixed seed, that ends equal to the "
    "unbroken run too.",
)
DYE_HIDDEN = Rule(
    "resume.dye-hidden",
    (INCOMPLETE,),
    "The effect of altering the checkpoint is within the tolerance, so a restart from zero would pass too.",
    "Tighten the tolerance, or check that the resume loads.",
    why="A tolerance this wide cannot tell one set of loaded weights from another, so a pass would not show that your "
    "saved progress is used.",
)
LOG_DIFFERS = Rule(
    "resume.log-differs",
    (WARN,),
    "All training state is equal, but a logged value is not.",
    "Restore the logger's state, or name the key in `ignore`.",
    why="The model is not affected, but curves and totals jump at each resume. That misleads whoever reads them, or "
    "picks a checkpoint by them.",
)
SAVE_CHANGES_RUN = Rule(
    "resume.save-changes-run",
    (FAIL,),
    "A run that saves often ends elsewhere than one that saves once.",
    "Look for a random draw, a step, a cast or a mode change in the save.",
    why="The interval between saves becomes a hidden hyperparameter, and two runs that save at different times cannot "
    "be compared.",
)
SAVES_UNSEEN = Rule(
    "resume.saves-unseen",
    (INCOMPLETE,),
    "Nothing shows that one run saved on the way and the other did not.",
    "The trainer must obey {save_every}, and keep each checkpoint under its own {step}.",
    why="If both runs saved alike, they agree whether or not saving disturbs the training, so that fault would not "
    "show.",
)
TORN_CHECKPOINT = Rule(
    "resume.torn-checkpoint",
    (FAIL,),
    "After a kill during a save, the trainer resumes wrongly and exits 0.",
    "Write to a temporary name, rename it last, and treat a missing or unreadable part as an error.",
    why="A preemption will sooner or later fall inside a save. The job then goes on from the wrong state, and nothing "
    "in its exit status tells you.",
)
KILL_LOSES_RUN = Rule(
    "resume.kill-loses-run",
    (WARN,),
    "A kill during a save can leave no whole checkpoint.",
    "Keep the old checkpoint until the new one is whole.",
    why="One preemption at the wrong moment costs the whole run, and not just the updates since the last save.",
)
KILL_NOT_RUN = Rule(
    "resume.kill-not-run",
    (INCOMPLETE,),
    "No save was interrupted.",
    "The save must be written under {out}, on this host, by the command or a process that it starts.",
    why="You asked whether a preemption during a save is survived, and the first real one would be the first test of "
    "it.",
)
KILL_NOT_DYED = Rule(
    "resume.kill-not-dyed",
    (PASS,),
    "The kill scenario ran without an altered checkpoint, so a silent restart from zero was not looked for.",
    "Check that by hand.",
    why="A seeded trainer that drops the torn checkpoint and starts again ends with the right weights here. In a real "
    "run that repeats all of the work.",
)
BAD_TRACE = Rule(
    "resume.bad-trace",
    (INCOMPLETE,),
    "The trace cannot be read.",
    "See docs/trace.md.",
    why="Stale weights in the engine, gaps in log-probabilities and lost prompts are found from the trace, so none of "
    "them was ruled out.",
)
NO_TRACE = Rule(
    "resume.no-trace",
    (INCOMPLETE,),
    "The plan names a trace, and a phase wrote none.",
    "See docs/trace.md.",
    why="Checkpoints do not show what was sampled or which weights the engine held, so faults of the rollouts in that "
    "phase go unseen.",
)
TRACE_GAP = Rule(
    "resume.trace-gap",
    (INCOMPLETE,),
    "The trace does not cover the updates that a phase was asked for.",
    "Write the events of every update, counted from the start of the run.",
    why="A fault of a resume usually shows in the first update after it. If such updates are missing, the rest of the "
    "trace can look sound.",
)
BRANCH_UNREACHED = Rule(
    "resume.branch-unreached",
    (WARN, PASS),
    "A clip or a gate never acted in this run.",
    "Take more steps per rollout, or a higher learning rate.",
    why="It will act in a real run, once the policy moves further. Its code, and any state that it depends on, had no "
    "effect on this comparison.",
)
IGNORED = Rule(
    "resume.ignored",
    (PASS,),
    "Keys were not compared, as the plan says.",
    "Check that none of them is training state.",
    why="A pattern that is too wide also hides real state that a resume loses.",
)
UNUSED_IGNORE = Rule(
    "resume.unused-ignore",
    (WARN,),
    "A pattern in `ignore` matches no key.",
    "Correct or remove it.",
    why="It is mistyped or out of date, and could later match real state and hide a difference in it.",
)
ASSIGNED = Rule(
    "resume.assigned",
    (PASS,),
    "The plan assigns keys to a state group.",
    "Check that the assignment is right.",
    why="The groups decide what `require` accepts and which tolerance applies, so a wrong assignment can excuse a "
    "real difference.",
)
NOT_STATE = Rule(
    "resume.not-state",
    (PASS,),
    "Stamps of a known layout, and options that hold what the commands passed, were not compared.",
    "Nothing needs doing.",
    why="Times and paths differ between any two runs, so comparing them would fail every sound trainer. They are "
    "listed so that you can see what the pass leaves out.",
)
TOLERANCE = Rule(
    "resume.tolerance",
    (PASS,),
    "The plan lets a group differ. The message gives the largest gap beside the control's own noise.",
    "Keep it as tight as the noise allows.",
    why="Lost state whose effect over these few updates is within the tolerance passes, though that effect may grow "
    "over a long run.",
)
RESHARDED = Rule(
    "resume.resharded",
    (PASS,),
    "On another number of ranks, state that each rank has its own of was not compared.",
    "Also run an entry without `resume_ranks`.",
    why="A generator or a data position that is lost on each rank would not show in this entry's comparison of state.",
)
COMPARED_AS_BYTES = Rule(
    "resume.compared-as-bytes",
    (PASS,),
    "Files of unknown format were compared by their bytes.",
    "Nothing needs doing, unless they differ for no reason.",
    why="Equal bytes are equal state, but a difference in such a file cannot be traced to a key, and may be only a "
    "time stamp.",
)
COLD_START = Rule(
    "resume.cold-start",
    (PASS,),
    "Warm start would not have equalled a cold one, so every phase started cold.",
    "Remove the reason if the check is too slow.",
    why="The verdict is as good as ever, but each phase pays for its imports again, which is most of a small run's "
    "time.",
)
CPU_SHIM = Rule(
    "resume.cpu-shim",
    (PASS,),
    "Megatron ran on the CPU through a shim, so its CUDA kernels were not checked.",
    "Run a campaign on a GPU.",
    why="Fused kernels and CUDA's generators have state and rounding of their own, so a resume that is exact here may "
    "not be on a GPU.",
)
UNSEEDED = Rule(
    "resume.unseeded",
    (WARN,),
    "The trainer saves generators that it never seeds. They had no effect on this run, so they were not compared.",
    "Seed them if a longer run, or another configuration, draws from them.",
    why="As soon as a feature such as augmentation draws from one of them, two runs with the same seed will differ.",
)
