"""The rules of the `native` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, PASS, WARN

MISSING_LIBRARY = Rule(
    "native.missing-library",
    (FAIL, WARN),
    "A library needs another that the loader does not find. Like most native rules, it only warns of libraries that the plan does not list or import.",
    "Install it, or give the library a run path to it.",
    why="Many extensions are loaded only on first use. The run then crashes long after it started, or falls back on "
    "slower code without a word.",
)
MISSING_VERSION = Rule(
    "native.missing-version",
    (FAIL, WARN),
    "A library needs a symbol version, such as a newer glibc, that its provider lacks.",
    "Build it against the target's libraries.",
    why="It loads on the machine that built it, and is refused on a node or in an image with older system libraries.",
)
UNDEFINED_SYMBOL = Rule(
    "native.undefined-symbol",
    (FAIL, WARN),
    "A library uses symbols that nothing loaded defines.",
    "Rebuild it against what is installed.",
    why="This is the usual sign of an extension that was built for another release of torch. It fails at import, or "
    "ends the process when the symbol is first called.",
)
NOT_LOADABLE = Rule(
    "native.not-loadable",
    (FAIL, WARN),
    "A library is damaged, or is not a shared object.",
    "Reinstall or rebuild it.",
    why="A download that was cut short, or a Git LFS pointer, has the right name and passes for installed until a run "
    "tries to load it.",
)
WRONG_MACHINE = Rule(
    "native.wrong-machine",
    (FAIL, WARN),
    "A library is built for another processor architecture.",
    "Install the build for the target.",
    why="The target's loader cannot use it at all, as when an image that was built on x86-64 is run on an ARM node.",
)
CPU_LEVEL = Rule(
    "native.cpu-level",
    (FAIL, WARN),
    "A library is built for a newer x86-64 level than the target's.",
    "Build it for the target's CPU.",
    why="It works on the machine that built it. On an older CPU it is refused, or the process dies of an illegal "
    "instruction with no Python traceback.",
)
EXECUTABLE_STACK = Rule(
    "native.executable-stack",
    (FAIL, WARN, PASS),
    "A library needs an executable stack, which glibc refuses from 2.41.",
    "Link it with -z noexecstack, or clear the flag with `patchelf --clear-execstack`.",
    why="It works on today's hosts with an older glibc, and stops importing when the base image or the cluster is "
    "upgraded.",
)
DRIVER_STUB = Rule(
    "native.driver-stub",
    (FAIL, WARN),
    "A link-time stub is found instead of the driver's library.",
    "A stub is for linking only. Take its folder off LD_LIBRARY_PATH and out of run paths.",
    why="The stub satisfies the loader and cannot reach a GPU. CUDA then fails to start on a healthy node, and some "
    "trainers go on with the CPU.",
)
GPU_ARCHITECTURE = Rule(
    "native.gpu-architecture",
    (FAIL, WARN),
    "A library has no GPU code that runs on the target.",
    "Rebuild it for that architecture, or with PTX.",
    why="It imports without trouble, and fails with `no kernel image is available` at its first kernel, after the job "
    "has got its GPUs.",
)
PARTIAL_GPU_CODE = Rule(
    "native.partial-gpu-code",
    (PASS,),
    "Only some of a library's GPU code runs on the target.",
    "Check that the kernels which you use are among them.",
    why="That is normal where a library has kernels for each generation of GPU. A run that calls one of the others "
    "fails at that call.",
)
UNKNOWN_GPU_CODE = Rule(
    "native.unknown-gpu-code",
    (INCOMPLETE, WARN),
    "A library's GPU code cannot be read.",
    "Check it with cuobjdump.",
    why="If it has no kernels for the target, you will learn that only when a job first calls one.",
)
RIVAL_RUNTIMES = Rule(
    "native.rival-runtimes",
    (FAIL, WARN),
    "Two OpenMP, CUDA or NCCL runtimes can meet in one process.",
    "Build against one runtime, or keep the two out of one process.",
    why="Each copy keeps threads and state of its own, and the order of imports decides which one a call reaches. "
    "That gives hangs and crashes that come and go.",
)
DENIED = Rule(
    "native.denied",
    (FAIL, WARN),
    "A library that the plan denies is needed or present.",
    "Rebuild without it, with other compilers and fresh caches if a compiler brought it in.",
    why="You ruled it out, as for a licence, a clash or its absence on the cluster. A compiler can link it in "
    "unasked, and the build still works where it was made.",
)
REQUIRED_LIBRARY = Rule(
    "native.required-library",
    (FAIL,),
    "No library has a name that the plan requires.",
    "Build or install it.",
    why="A build can skip an extension and still succeed. The trainer then fails when it needs it, or uses a slower "
    "fallback for the whole run.",
)
MISSING_EXPORT = Rule(
    "native.missing-export",
    (FAIL,),
    "A library lacks a symbol that the plan requires of it.",
    "Rebuild it with that feature.",
    why="The library loads, but was built without something that you depend on, which shows only when a run asks for "
    "it.",
)
PRELOAD_FAILED = Rule(
    "native.preload-failed",
    (FAIL,),
    "A module in `preload` does not import.",
    "Read the error and its log.",
    cuts_short=True,
    why="Your program would fail at the same import, and the libraries that rely on this module cannot be checked as "
    "they are really loaded.",
)
NO_LIBRARIES = Rule(
    "native.no-libraries",
    (INCOMPLETE,),
    "A path of the plan holds no library.",
    "Build first, or correct `paths`.",
    why="If the build failed or wrote elsewhere, the extensions that you meant to check strictly are absent or "
    "unchecked.",
)
NO_SYSROOT = Rule(
    "native.no-sysroot",
    (INCOMPLETE,),
    "The target's own libraries are not at hand, so versions and symbols were not checked.",
    "Give the target's files as `sysroot`.",
    why="A library that needs a newer glibc than the target has loads well here, and fails only on the cluster.",
)
DRIVER_PROVIDED = Rule(
    "native.driver-provided",
    (PASS,),
    "A library comes from the GPU driver, and was not checked.",
    "Check it on a GPU node.",
    why="If the node's driver is too old, or the container does not mount it, the load fails there although this "
    "check passed.",
)
LOAD_ORDER = Rule(
    "native.load-order",
    (PASS,),
    "Libraries were taken as loaded by importing their own packages first.",
    "List those packages in `preload` to check it.",
    why="Such a library resolves only after that package has been imported. A worker that imports in another order "
    "can fail to load it.",
)
OPTIONAL_PLUGIN = Rule(
    "native.optional-plugin",
    (PASS,),
    "A library that another opens only on request, such as a transport for MPI or InfiniBand, lacks what it needs here.",
    "If you rely on it, list it in `paths`, where it is judged strictly.",
    why="Its host usually goes on without it. For a transport, that can mean that traffic between nodes takes a much "
    "slower path, with no error.",
)
