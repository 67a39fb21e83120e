"""The rules of `qualify verify`."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL

UNSEALED = Rule(
    "evidence.unsealed",
    (FAIL,),
    "The folder has no SHA256SUMS.",
    "The run was interrupted, or this folder is not a bundle.",
    why="Without the seal, any file could have been changed or removed since the run, and nobody could tell.",
)
MALFORMED = Rule(
    "evidence.malformed",
    (FAIL,),
    "SHA256SUMS is not in the form that qualify writes.",
    "If Git converted its line endings, mark the folder `-text` in .gitattributes.",
    why="The files cannot be held to a list that cannot be read for sure. The bundle's id is this file's digest, so "
    "it no longer matches the one that was cited either.",
)
IRREGULAR = Rule(
    "evidence.irregular",
    (FAIL,),
    "The bundle holds a link or a special file, which cannot be sealed.",
    "Copy the bundle again, as plain files.",
    why="A link can point at content outside the bundle, which may change or differ on your machine while the seal "
    "still seems to hold.",
)
MISSING = Rule(
    "evidence.missing",
    (FAIL,),
    "A sealed file is gone.",
    "Get a whole copy of the bundle.",
    why="The verdict cannot be computed again without it, and it may be the very record that showed a failure.",
)
CHANGED = Rule(
    "evidence.changed",
    (FAIL,),
    "A file is not what was sealed.",
    "Do not rely on this copy; get the original.",
    why="Whether by damage or by an edit, the bundle no longer shows what the run saw. One changed record can turn a "
    "failure into a pass.",
)
ADDED = Rule(
    "evidence.added",
    (FAIL,),
    "The bundle has a file that was not sealed.",
    "Remove the file, or get the original.",
    why="A reader would take it for part of the evidence, though neither the seal nor a signature covers it.",
)
UNREADABLE = Rule(
    "evidence.unreadable",
    (FAIL,),
    "The seal holds, but the bundle's records cannot be read.",
    "If a newer qualify wrote it, verify with that one.",
    why="The seal shows only that the files are unchanged. The verdict could not be computed from them, so it remains "
    "a claim.",
)
UNSIGNED = Rule(
    "evidence.unsigned",
    (FAIL,),
    "--signers was given, and the bundle has no signature.",
    "Ask for a run with --sign.",
    why="Anyone can write records and seal them. Only a signature ties a bundle to someone whom you trust to have run "
    "it.",
)
BAD_SIGNATURE = Rule(
    "evidence.bad-signature",
    (FAIL,),
    "The signature is not of this seal.",
    "Do not rely on this copy; get the original.",
    why="The bundle may have been changed and sealed again after it was signed, so the signer does not vouch for "
    "these files.",
)
FOREIGN_SIGNATURE = Rule(
    "evidence.foreign-signature",
    (FAIL,),
    "No allowed signer made the signature.",
    "Check who ran it, and the signers file.",
    why="Anyone can make a key and sign with it, so this bundle is no more trustworthy than an unsigned one.",
)
FALSE_VERDICT = Rule(
    "evidence.false-verdict",
    (FAIL,),
    "The claimed verdict is not what the raw files give.",
    "Do not rely on the claim; run the plan again.",
    why="Whoever reads only the manifest could approve a commit that its own records show to be unfit.",
)
JUDGES_DIFFER = Rule(
    "evidence.judges-differ",
    (FAIL,),
    "Another build of qualify sealed the bundle, and it claims a better verdict than today's rules give.",
    "The rules may have changed between the two. Verify with the release that sealed it.",
    why="It may be an honest pass under older rules, or a false claim. Either way, this release does not confirm it.",
)
FALSE_MANIFEST = Rule(
    "evidence.false-manifest",
    (FAIL,),
    "The manifest states facts that the raw files do not give.",
    "Do not rely on the claim; run the plan again.",
    why="Readers and scripts take the subject, the versions and the coverage from the manifest, and would credit the "
    "result to something that was not checked.",
)
FALSE_REPORT = Rule(
    "evidence.false-report",
    (FAIL,),
    "A report does not say what the manifest says.",
    "Rely on what `qualify verify` prints, not on the report.",
    why="People read the report and CI reads junit.xml, so they would act on a result that the evidence does not "
    "support.",
)
FALSE_SUMMARY = Rule(
    "evidence.false-summary",
    (FAIL,),
    "A public summary is not what its private evidence gives.",
    "Publish it again from the private evidence.",
    why="The summary's readers cannot see the raw files, so they have no way to notice that it misstates them.",
)
OTHER_BUNDLE = Rule(
    "evidence.other-bundle",
    (FAIL,),
    "The summary was made from other evidence than --private names.",
    "Find the bundle whose id the summary gives.",
    why="This private evidence neither confirms nor refutes the summary, whose claims remain unchecked.",
)
OTHER_PLAN = Rule(
    "evidence.other-plan",
    (FAIL,),
    "The run checked less than your plan asks, or something else.",
    "Compare your plan with the bundle's plan.toml.",
    why="A pass is easy to get by dropping a stage or adding a waiver, and would then be taken for a pass of your own "
    "plan.",
)
OTHER_COMMIT = Rule(
    "evidence.other-commit",
    (FAIL,),
    "The evidence is of another commit than --commit names.",
    "Run the plan at that commit.",
    why="One changed line can break a trainer, so a pass of another commit would let unchecked code through.",
)
DIRTY = Rule(
    "evidence.dirty",
    (FAIL,),
    "The tree had uncommitted changes, so the evidence is not of that commit alone.",
    "Commit the changes and run again.",
    why="The pass may depend on an edit that was never committed, so a clean checkout of that commit may fail.",
)
