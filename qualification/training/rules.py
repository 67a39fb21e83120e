"""The rules of a run as a whole. Each check declares its own."""

from qualification.core.catalogue import Rule
from qualification.core.findings import INCOMPLETE

NO_UPDATES = Rule(
    "training.no-updates",
    (INCOMPLETE,),
    "No step of a PyTorch optimizer was seen.",
    "Give the command that trains. It must keep PYTHONPATH, and run Python without -I, -E or -S.",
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
