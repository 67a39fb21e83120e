"""The rules of the `deps` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, PASS, WARN

MISSING = Rule(
    "deps.missing",
    (FAIL,),
    "A locked package is not installed.",
    "Install from the lock.",
    why="Many trainers import a package only when they first need it, or fall back on other code without it. The run "
    "then crashes at its first evaluation or save, or takes a path that you never tested.",
)
DRIFTED = Rule(
    "deps.drifted",
    (FAIL,),
    "A package is installed in another version, or from another archive, than the lock says.",
    "Install from the lock.",
    why="Training libraries change their defaults and numerics between releases. Results from this environment are "
    "not those of the lock, and cannot be had again from it.",
)
WRONG_BUILD = Rule(
    "deps.wrong-build",
    (FAIL,),
    "A package has the locked version but another build, such as +cpu for +cu128.",
    "Install from the lock.",
    why="Builds of one version hold different kernels and link to different CUDA libraries. A CPU build cannot use "
    "the GPUs at all, and extensions for another build may not load.",
)
WRONG_COMMIT = Rule(
    "deps.wrong-commit",
    (FAIL, WARN),
    "A package was not installed from the locked commit. It warns if a checkout at that commit has uncommitted changes.",
    "Install from the lock.",
    why="A package's version number often stays the same over many commits. You would credit a result to code that "
    "did not produce it.",
)
WRONG_PYTHON = Rule(
    "deps.wrong-python",
    (FAIL,),
    "The lock is for another version of Python.",
    "Use that version, or lock again.",
    why="A lock chooses its packages and wheels for the versions of Python that it names. Under another, a match with "
    "it does not give the environment that was tested.",
)
WRONG_PLATFORM = Rule(
    "deps.wrong-platform",
    (FAIL,),
    "The lock is for other platforms.",
    "Lock again for this one.",
    why="A lock for other platforms may lack what this one needs, such as the CUDA libraries on Linux, so those "
    "packages are held to nothing.",
)
UNLOCKED = Rule(
    "deps.unlocked",
    (WARN, FAIL),
    "Packages are installed that the lock does not have. It fails under `exact`.",
    "Lock them or uninstall them.",
    why="Libraries switch features on when they find a package such as flash-attn or DeepSpeed. A machine that is "
    "built from the lock alone may then train differently.",
)
UNPINNED = Rule(
    "deps.unpinned",
    (WARN,),
    "The lock names a package without fixing its version.",
    "Pin it with ==.",
    why="The next install may get a newer release from the same lock, so the training can change with no commit to "
    "explain it.",
)
UNNAMED = Rule(
    "deps.unnamed",
    (WARN,),
    "Lines of the lock name no package, so they were not checked.",
    "Write `name @ URL`, or add #egg=name.",
    why="Such a line is often a fork or a local checkout of the trainer itself, and it can be absent or at another "
    "commit while this stage passes.",
)
BUILD = Rule(
    "deps.build",
    (PASS,),
    "The lock names no build of a package, and the installed one has a local label.",
    "Name the build in the lock if it matters.",
    why="Two machines can both match this lock while one has a CPU build and the other a CUDA build.",
)
EMPTY_LOCK = Rule(
    "deps.empty-lock",
    (INCOMPLETE,),
    "No package of the lock applies to the subject.",
    "Check the lock's markers, `extras` and `groups`.",
    why="A lock that asks for nothing is met by any environment, so the comparison protects you from no drift.",
)
LOCK_UNREAD = Rule(
    "deps.lock-unread",
    (INCOMPLETE,),
    "uv could not export the lock.",
    "uv.lock is read by `uv export`, so uv must be on the PATH or installed with the `uv` extra.",
    why="The installed packages were not held to the lock, so a missing package or a wrong version would go unseen.",
)
UNSATISFIED = Rule(
    "deps.unsatisfied",
    (FAIL,),
    "An installed package requires something that is missing or of another version.",
    "Install versions that agree.",
    why="The package was not made for what it finds here. It often imports well, and breaks only when a run reaches "
    "the function that changed.",
)
DOUBLY_INSTALLED = Rule(
    "deps.doubly-installed",
    (FAIL, WARN),
    "A package is installed more than once. It warns where an environment overrides the system's copy.",
    "Uninstall it until none is left, then install it once.",
    why="The version that tools report may be that of one copy while the code comes from the other, or from a mix of "
    "both.",
)
BAD_METADATA = Rule(
    "deps.bad-metadata",
    (WARN,),
    "A package's metadata or RECORD cannot be read.",
    "Reinstall it.",
    why="Its version or its files cannot be held to anything. The damage often comes from an install that was cut "
    "short, which may have left the code incomplete too.",
)
FILE_CHANGED = Rule(
    "deps.file-changed",
    (FAIL, WARN, PASS),
    "Installed files differ from the package's RECORD. It fails for code, and only notes pip's own files.",
    "Reinstall it, or pin a deliberate patch in [[sources]] and waive this.",
    why="An edit in site-packages is in no commit and no lock. It is lost at the next install, and other machines "
    "train without it.",
)
FILE_MISSING = Rule(
    "deps.file-missing",
    (FAIL, WARN, PASS),
    "Files in a package's RECORD are gone. It fails for code, and only notes pip's own files.",
    "Reinstall it, or pin a deliberate patch in [[sources]] and waive this.",
    why="The package still counts as installed, so pip will not repair it. The error comes only when a run first "
    "needs one of these files.",
)
SHARED_FILE = Rule(
    "deps.shared-file",
    (FAIL, WARN),
    "Two packages own one file. It fails if one has overwritten the other's code.",
    "Uninstall both, then install only one.",
    why="The order of installation decides whose file you run, and uninstalling either package takes the file from "
    "both.",
)
NO_RECORD = Rule(
    "deps.no-record",
    (PASS,),
    "Packages have no RECORD, so their files were not checked.",
    "Pin their files in [[sources]] if they matter.",
    why="An edit to these packages leaves their version as it is, so it would not be noticed.",
)
SHADOWED = Rule(
    "deps.shadowed",
    (FAIL, WARN),
    "An import does not reach the installed package. It warns if only the working folder hides it.",
    "Remove the other copy, or what puts it first: PYTHONPATH, a .pth file or a leftover folder.",
    why="The code that runs is not the code that was locked and checked, and upgrading or patching the installed "
    "package has no effect.",
)
NO_ORIGINS = Rule(
    "deps.no-origins",
    (INCOMPLETE,),
    "The search for where modules come from gave no answer.",
    "Read its log.",
    why="A stray copy on the path could be running in place of a locked package, and the checks of versions and files "
    "would not see it.",
)
DRIVER_TOO_OLD = Rule(
    "deps.driver-too-old",
    (FAIL, WARN),
    "A package is built for a newer CUDA than the driver runs. It fails if the plan states the driver.",
    "Lock a build for an older CUDA, or upgrade the driver.",
    why="The package installs and usually imports. It fails, or reports that there is no GPU, only once the job has "
    "been given its GPUs.",
)
OVERRIDDEN = Rule(
    "deps.overridden",
    (PASS,),
    "A requirement is not met because the lock overrides it on purpose.",
    "Remove the override if it is no longer meant.",
    why="The package's authors do not support this combination, so only your own tests show that it works.",
)
INTERPRETERS_DIFFER = Rule(
    "deps.interpreters-differ",
    (WARN, FAIL),
    "Two interpreters of the plan have different versions of Python or of a package. It fails for what `same` names.",
    "Install both from one lock. What one process pickles, the other may not read.",
    why="Processes that exchange pickles or tensors may fail to read each other's. A sampler and a trainer with "
    "different releases may also tokenise or score the same text differently.",
)
