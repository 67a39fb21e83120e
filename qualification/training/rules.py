"""The rules of a run as a whole. Each check declares its own."""

from qualification.core.catalogue import Rule
from qualification.core.findings import INCOMPLETE

NO_UPDATES = Rule(
    "training.no-updates",
    (INCOMPLETE,),
    "No step of a PyTorch optimizer was seen.",
    "Give the command that trains. It must keep PYTHONPATH, and run Python without -I, -E or -S.",
    why="Every check of training reads the optimizer's updates. Without one, a command that trains wrongly looks the "
    "same as one that trains well.",
)
WOULD_WRITE = Rule(
    "training.would-write",
    (INCOMPLETE,),
    "The command could not go on without changing a file that qualify could not give it a private copy of.",
    "Point that output at {out}, a folder that each run gets for itself, or at a path relative to the project. If the "
    "path is written in the program, make it an argument.",
    why="qualify runs the command many times, so a write that got through could replace or rotate away your real "
    "checkpoints. The run broke off at that write, and what comes after it is unchecked.",
)
WOULD_CONNECT = Rule(
    "training.would-connect",
    (INCOMPLETE,),
    "The command could not go on without a host or a server that was not opened for it.",
    "Name it with `--allow`, or in `allow` in the plan. Every run of the command will then really reach it.",
    why="qualify runs the command many times, so an open connection could upload test models or spend a paid "
    "service's quota. The run broke off there, and what comes after it is unchecked.",
)
NEEDS_GPU = Rule(
    "training.needs-gpu",
    (INCOMPLETE,),
    "The command asked for something that takes a real GPU, or a package that needs one, and that no stand-in offers.",
    "Switch that feature off for the check, with the command's own settings, or run the check on a GPU.",
    why="The run ended at that feature, so a fault in the training after it would first show on the GPUs that you pay "
    "for.",
)
NO_SANDBOX = Rule(
    "training.no-sandbox",
    (INCOMPLETE,),
    "This host offers no way to keep the command from your files and hosts, so it was not started.",
    "Use Linux 5.9 or later, where seccomp is not blocked. On a machine that holds and reaches nothing of value, you "
    'can write `isolation = "none"` in the plan.',
    why="An unchanged command points at real output folders and real servers. Run many times with no shield, it could "
    "overwrite checkpoints or publish test models.",
)
NO_COMMAND = Rule(
    "training.no-command",
    (INCOMPLETE,),
    "`qualify init` found no training command, and none has been put into the plan.",
    "Write your command in place of `pending`, or delete the table to check the environment alone.",
    why="Without your command, only the environment is checked, and a green CI job would be taken for a verdict on "
    "the trainer.",
)
