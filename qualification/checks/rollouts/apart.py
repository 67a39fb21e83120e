"""Data-parallel ranks that sample with the same random numbers."""

import itertools

from qualification.checks import peers
from qualification.checks.check import Check, Evidence, Result
from qualification.checks.shared_data import SAME_DATA
from qualification.core.findings import FAIL, WARN
from qualification.io.messages import count

_HINT = "Add the rank to the seed before sampling."


def judge(evidence: Evidence) -> Result:
    pairs = [pair for group in peers.data_parallel(evidence.history) for pair in itertools.combinations(group, 2)]
    findings, compared = [], 0
    for one, other in pairs:
        updates = zip(one.updates, other.updates, strict=False)
        rollouts = [(ours.sampled, theirs.sampled) for ours, theirs in updates if ours.sampled and theirs.sampled]
        compared += len(rollouts)
        alike = [(ours, theirs) for ours, theirs in rollouts if ours.stream and ours.stream == theirs.stream]
        message = f"{peers.named(one, other)} sample from a generator in the same state"
        if any(ours.digest == theirs.digest for ours, theirs in alike):
            findings.append(SAME_DATA("samplers", f"{message}, and get the same tokens", FAIL, _HINT))
        elif alike:
            findings.append(SAME_DATA("samplers", f"{message}, for other prompts", WARN, _HINT))
    findings.sort(key=lambda finding: finding.verdict is not FAIL)
    return Result(f"the generators of {count(compared, 'pair')} of rollouts" if compared else "", findings[:1])


CHECK = Check("ranks sample apart", (SAME_DATA,), judge)
