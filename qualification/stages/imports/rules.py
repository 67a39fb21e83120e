"""The rules of the `imports` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, WARN

FAILED = Rule(
    "imports.failed", (FAIL,), "The module does not import in a fresh process.", "Read the error and its log."
)
NEEDS_OPTIONAL = Rule(
    "imports.needs-optional",
    (FAIL,),
    "The module imports only when a module in `without` is there.",
    "Import the optional module where it is used, not at the top.",
)
CUDA_INITIALISED = Rule(
    "imports.cuda-initialised",
    (FAIL, WARN),
    "The import creates a CUDA context. It warns if it only starts the driver.",
    "Move device work out of import time: a worker has not been given its GPU yet.",
)
FLOATING_POINT = Rule(
    "imports.floating-point",
    (FAIL, WARN),
    "The import changes the process's arithmetic. It warns if it only changes a default of torch.",
    "Set such things in the program, not in an import.",
)
EMPTY = Rule(
    "imports.empty",
    (FAIL,),
    "The module is only a folder with no code in it.",
    "It is probably left over from an uninstall.",
)
STUB_LOADED = Rule(
    "imports.stub-loaded",
    (WARN,),
    "The import loads a stub of a CUDA library.",
    "Whichever is loaded first, or found first by name, may be taken for the real one.",
)
RIVAL_RUNTIMES = Rule(
    "imports.rival-runtimes",
    (WARN,),
    "The import loads two runtimes of which a process should have one.",
    "Build against one runtime, or keep the two out of one process.",
)
