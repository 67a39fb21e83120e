"""The rules of the `imports` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, WARN

FAILED = Rule(
    "imports.failed",
    (FAIL,),
    "The module does not import in a fresh process.",
    "Read the error and its log.",
    why="Every worker starts as a fresh process. An import that works only after others, or only on your machine, "
    "ends the job after it has waited for its GPUs.",
)
NEEDS_OPTIONAL = Rule(
    "imports.needs-optional",
    (FAIL,),
    "The module imports only when a module in `without` is there.",
    "Import the optional module where it is used, not at the top.",
    why="Any node or image that lacks the optional package cannot start at all, even for a run that never uses that "
    "feature.",
)
CUDA_INITIALISED = Rule(
    "imports.cuda-initialised",
    (FAIL, WARN),
    "The import creates a CUDA context. It warns if it only starts the driver.",
    "Move device work out of import time: a worker has not been given its GPU yet.",
    why="Each process that imports it takes memory on the first GPU. A later change of CUDA_VISIBLE_DEVICES is "
    "ignored, and forked children cannot use CUDA.",
)
FLOATING_POINT = Rule(
    "imports.floating-point",
    (FAIL, WARN),
    "The import changes the process's arithmetic. It warns if it only changes a default of torch.",
    "Set such things in the program, not in an import.",
    why="Results then depend on whether a process imported this module. A sampler and a trainer with different "
    "imports can compute different numbers from the same weights.",
)
EMPTY = Rule(
    "imports.empty",
    (FAIL,),
    "The module is only a folder with no code in it.",
    "It is probably left over from an uninstall.",
    why="Python imports any folder as a namespace package. Code that tests for the package by importing it takes it "
    "for installed, and then fails on its first use.",
)
STUB_LOADED = Rule(
    "imports.stub-loaded",
    (WARN,),
    "The import loads a stub of a CUDA library.",
    "Whichever is loaded first, or found first by name, may be taken for the real one.",
    why="A stub has the real library's names and does none of its work. If it is taken for the real one, GPU calls "
    "fail on a healthy machine.",
)
RIVAL_RUNTIMES = Rule(
    "imports.rival-runtimes",
    (WARN,),
    "The import loads two runtimes of which a process should have one.",
    "Build against one runtime, or keep the two out of one process.",
    why="Each runtime keeps threads and state of its own. Together they can hang, abort or compete for the cores, "
    "often only under a real load.",
)
