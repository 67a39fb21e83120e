"""The rules of `qualify verify`."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL

UNSEALED = Rule(
    "evidence.unsealed",
    (FAIL,),
    "The folder has no SHA256SUMS.",
    "The run was interrupted, or this folder is not a bundle.",
)
MALFORMED = Rule(
    "evidence.malformed",
    (FAIL,),
    "SHA256SUMS is not in the form that qualify writes.",
    "If Git converted its line endings, mark the folder `-text` in .gitattributes.",
)
IRREGULAR = Rule(
    "evidence.irregular",
    (FAIL,),
    "The bundle holds a link or a special file, which cannot be sealed.",
    "Copy the bundle again, as plain files.",
)
MISSING = Rule("evidence.missing", (FAIL,), "A sealed file is gone.", "Get a whole copy of the bundle.")
CHANGED = Rule(
    "evidence.changed", (FAIL,), "A file is not what was sealed.", "Do not rely on this copy; get the original."
)
ADDED = Rule(
    "evidence.added", (FAIL,), "The bundle has a file that was not sealed.", "Remove the file, or get the original."
)
UNREADABLE = Rule(
    "evidence.unreadable",
    (FAIL,),
    "The seal holds, but the bundle's records cannot be read.",
    "If a newer qualify wrote it, verify with that one.",
)
UNSIGNED = Rule(
    "evidence.unsigned", (FAIL,), "--signers was given, and the bundle has no signature.", "Ask for a run with --sign."
)
BAD_SIGNATURE = Rule(
    "evidence.bad-signature",
    (FAIL,),
    "The signature is not of this seal.",
    "Do not rely on this copy; get the original.",
)
FOREIGN_SIGNATURE = Rule(
    "evidence.foreign-signature",
    (FAIL,),
    "No allowed signer made the signature.",
    "Check who ran it, and the signers file.",
)
FALSE_VERDICT = Rule(
    "evidence.false-verdict",
    (FAIL,),
    "The claimed verdict is not what the raw files give.",
    "Do not rely on the claim; run the plan again.",
)
JUDGES_DIFFER = Rule(
    "evidence.judges-differ",
    (FAIL,),
    "Another build of qualify sealed the bundle, and it claims a better verdict than today's rules give.",
    "The rules may have changed between the two. Verify with the release that sealed it.",
)
FALSE_MANIFEST = Rule(
    "evidence.false-manifest",
    (FAIL,),
    "The manifest states facts that the raw files do not give.",
    "Do not rely on the claim; run the plan again.",
)
FALSE_REPORT = Rule(
    "evidence.false-report",
    (FAIL,),
    "A report does not say what the manifest says.",
    "Rely on what `qualify verify` prints, not on the report.",
)
FALSE_SUMMARY = Rule(
    "evidence.false-summary",
    (FAIL,),
    "A public summary is not what its private evidence gives.",
    "Publish it again from the private evidence.",
)
OTHER_BUNDLE = Rule(
    "evidence.other-bundle",
    (FAIL,),
    "The summary was made from other evidence than --private names.",
    "Find the bundle whose id the summary gives.",
)
OTHER_PLAN = Rule(
    "evidence.other-plan",
    (FAIL,),
    "The run checked less than your plan asks, or something else.",
    "Compare your plan with the bundle's plan.toml.",
)
OTHER_COMMIT = Rule(
    "evidence.other-commit",
    (FAIL,),
    "The evidence is of another commit than --commit names.",
    "Run the plan at that commit.",
)
DIRTY = Rule(
    "evidence.dirty",
    (FAIL,),
    "The tree had uncommitted changes, so the evidence is not of that commit alone.",
    "Commit the changes and run again.",
)
