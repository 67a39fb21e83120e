"""The rules of the `deps` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, PASS, WARN

MISSING = Rule("deps.missing", (FAIL,), "A locked package is not installed.", "Install from the lock.")
DRIFTED = Rule(
    "deps.drifted",
    (FAIL,),
    "A package is installed in another version, or from another archive, than the lock says.",
    "Install from the lock.",
)
WRONG_BUILD = Rule(
    "deps.wrong-build",
    (FAIL,),
    "A package has the locked version but another build, such as +cpu for +cu128.",
    "Install from the lock.",
)
WRONG_COMMIT = Rule(
    "deps.wrong-commit",
    (FAIL, WARN),
    "A package was not installed from the locked commit. It warns if a checkout at that commit has uncommitted changes.",
    "Install from the lock.",
)
WRONG_PYTHON = Rule(
    "deps.wrong-python", (FAIL,), "The lock is for another version of Python.", "Use that version, or lock again."
)
WRONG_PLATFORM = Rule("deps.wrong-platform", (FAIL,), "The lock is for other platforms.", "Lock again for this one.")
UNLOCKED = Rule(
    "deps.unlocked",
    (WARN, FAIL),
    "Packages are installed that the lock does not have. It fails under `exact`.",
    "Lock them or uninstall them.",
)
UNPINNED = Rule("deps.unpinned", (WARN,), "The lock names a package without fixing its version.", "Pin it with ==.")
UNNAMED = Rule(
    "deps.unnamed",
    (WARN,),
    "Lines of the lock name no package, so they were not checked.",
    "Write `name @ URL`, or add #egg=name.",
)
BUILD = Rule(
    "deps.build",
    (PASS,),
    "The lock names no build of a package, and the installed one has a local label.",
    "Name the build in the lock if it matters.",
)
EMPTY_LOCK = Rule(
    "deps.empty-lock",
    (INCOMPLETE,),
    "No package of the lock applies to the subject.",
    "Check the lock's markers, `extras` and `groups`.",
)
LOCK_UNREAD = Rule(
    "deps.lock-unread",
    (INCOMPLETE,),
    "uv could not export the lock.",
    "uv.lock is read by `uv export`, so uv must be on the PATH or installed with the `uv` extra.",
)
UNSATISFIED = Rule(
    "deps.unsatisfied",
    (FAIL,),
    "An installed package requires something that is missing or of another version.",
    "Install versions that agree.",
)
DOUBLY_INSTALLED = Rule(
    "deps.doubly-installed",
    (FAIL, WARN),
    "A package is installed more than once. It warns where an environment overrides the system's copy.",
    "Uninstall it until none is left, then install it once.",
)
BAD_METADATA = Rule("deps.bad-metadata", (WARN,), "A package's metadata or RECORD cannot be read.", "Reinstall it.")
FILE_CHANGED = Rule(
    "deps.file-changed",
    (FAIL, WARN, PASS),
    "Installed files differ from the package's RECORD. It fails for code, and only notes pip's own files.",
    "Reinstall it, or pin a deliberate patch in [[sources]] and waive this.",
)
FILE_MISSING = Rule(
    "deps.file-missing",
    (FAIL, WARN, PASS),
    "Files in a package's RECORD are gone. It fails for code, and only notes pip's own files.",
    "Reinstall it, or pin a deliberate patch in [[sources]] and waive this.",
)
SHARED_FILE = Rule(
    "deps.shared-file",
    (FAIL, WARN),
    "Two packages own one file. It fails if one has overwritten the other's code.",
    "Uninstall both, then install only one.",
)
NO_RECORD = Rule(
    "deps.no-record",
    (PASS,),
    "Packages have no RECORD, so their files were not checked.",
    "Pin their files in [[sources]] if they matter.",
)
SHADOWED = Rule(
    "deps.shadowed",
    (FAIL, WARN),
    "An import does not reach the installed package. It warns if only the working folder hides it.",
    "Remove the other copy, or what puts it first: PYTHONPATH, a .pth file or a leftover folder.",
)
NO_ORIGINS = Rule(
    "deps.no-origins", (INCOMPLETE,), "The search for where modules come from gave no answer.", "Read its log."
)
DRIVER_TOO_OLD = Rule(
    "deps.driver-too-old",
    (FAIL, WARN),
    "A package is built for a newer CUDA than the driver runs. It fails if the plan states the driver.",
    "Lock a build for an older CUDA, or upgrade the driver.",
)
OVERRIDDEN = Rule(
    "deps.overridden",
    (PASS,),
    "A requirement is not met because the lock overrides it on purpose.",
    "Remove the override if it is no longer meant.",
)
INTERPRETERS_DIFFER = Rule(
    "deps.interpreters-differ",
    (WARN, FAIL),
    "Two interpreters of the plan have different versions of Python or of a package. It fails for what `same` names.",
    "Install both from one lock. What one process pickles, the other may not read.",
)
