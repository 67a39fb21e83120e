"""The rules of the `native` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, PASS, WARN

MISSING_LIBRARY = Rule(
    "native.missing-library",
    (FAIL, WARN),
    "A library needs another that the loader does not find. Like most native rules, it only warns of libraries that the plan does not list or import.",
    "Install it, or give the library a run path to it.",
)
MISSING_VERSION = Rule(
    "native.missing-version",
    (FAIL, WARN),
    "A library needs a symbol version, such as a newer glibc, that its provider lacks.",
    "Build it against the target's libraries.",
)
UNDEFINED_SYMBOL = Rule(
    "native.undefined-symbol",
    (FAIL, WARN),
    "A library uses symbols that nothing loaded defines.",
    "Rebuild it against what is installed.",
)
NOT_LOADABLE = Rule(
    "native.not-loadable", (FAIL, WARN), "A library is damaged, or is not a shared object.", "Reinstall or rebuild it."
)
WRONG_MACHINE = Rule(
    "native.wrong-machine",
    (FAIL, WARN),
    "A library is built for another processor architecture.",
    "Install the build for the target.",
)
CPU_LEVEL = Rule(
    "native.cpu-level",
    (FAIL, WARN),
    "A library is built for a newer x86-64 level than the target's.",
    "Build it for the target's CPU.",
)
EXECUTABLE_STACK = Rule(
    "native.executable-stack",
    (FAIL, WARN, PASS),
    "A library needs an executable stack, which glibc refuses from 2.41.",
    "Link it with -z noexecstack, or clear the flag with `patchelf --clear-execstack`.",
)
DRIVER_STUB = Rule(
    "native.driver-stub",
    (FAIL, WARN),
    "A link-time stub is found instead of the driver's library.",
    "A stub is for linking only. Take its folder off LD_LIBRARY_PATH and out of run paths.",
)
GPU_ARCHITECTURE = Rule(
    "native.gpu-architecture",
    (FAIL, WARN),
    "A library has no GPU code that runs on the target.",
    "Rebuild it for that architecture, or with PTX.",
)
PARTIAL_GPU_CODE = Rule(
    "native.partial-gpu-code",
    (PASS,),
    "Only some of a library's GPU code runs on the target.",
    "Check that the kernels which you use are among them.",
)
UNKNOWN_GPU_CODE = Rule(
    "native.unknown-gpu-code", (INCOMPLETE, WARN), "A library's GPU code cannot be read.", "Check it with cuobjdump."
)
RIVAL_RUNTIMES = Rule(
    "native.rival-runtimes",
    (FAIL, WARN),
    "Two OpenMP, CUDA or NCCL runtimes can meet in one process.",
    "Build against one runtime, or keep the two out of one process.",
)
DENIED = Rule(
    "native.denied",
    (FAIL, WARN),
    "A library that the plan denies is needed or present.",
    "Rebuild without it, with other compilers and fresh caches if a compiler brought it in.",
)
REQUIRED_LIBRARY = Rule(
    "native.required-library", (FAIL,), "No library has a name that the plan requires.", "Build or install it."
)
MISSING_EXPORT = Rule(
    "native.missing-export",
    (FAIL,),
    "A library lacks a symbol that the plan requires of it.",
    "Rebuild it with that feature.",
)
PRELOAD_FAILED = Rule(
    "native.preload-failed",
    (FAIL,),
    "A module in `preload` does not import.",
    "Read the error and its log.",
    cuts_short=True,
)
NO_LIBRARIES = Rule(
    "native.no-libraries", (INCOMPLETE,), "A path of the plan holds no library.", "Build first, or correct `paths`."
)
NO_SYSROOT = Rule(
    "native.no-sysroot",
    (INCOMPLETE,),
    "The target's own libraries are not at hand, so versions and symbols were not checked.",
    "Give the target's files as `sysroot`.",
)
DRIVER_PROVIDED = Rule(
    "native.driver-provided",
    (PASS,),
    "A library comes from the GPU driver, and was not checked.",
    "Check it on a GPU node.",
)
LOAD_ORDER = Rule(
    "native.load-order",
    (PASS,),
    "Libraries were taken as loaded by importing their own packages first.",
    "List those packages in `preload` to check it.",
)
OPTIONAL_PLUGIN = Rule(
    "native.optional-plugin",
    (PASS,),
    "A library that another opens only on request, such as a transport for MPI or InfiniBand, lacks what it needs here.",
    "If you rely on it, list it in `paths`, where it is judged strictly.",
)
