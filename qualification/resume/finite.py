"""NaN and infinity, judged by what they do from one checkpoint to the next, whatever their key is called."""

from collections.abc import Iterator, Mapping, Sequence

from qualification.checkpoints.summary import Summary
from qualification.core.findings import FAIL, WARN, Finding, Verdict
from qualification.resume import rules
from qualification.resume.arm_policy import UNCOMPARED, ArmPolicy
from qualification.resume.records import Snapshot


def _verdict(series: Sequence[Summary], constant: bool, learns: bool) -> Verdict | None:
    spoilt, nans = [value.nans + value.infinities for value in series], any(value.nans for value in series)
    if len({value.shape for value in series}) > 1:
        return WARN  # It grows, as a log does.
    if spoilt[-1] < spoilt[0] and spoilt == sorted(spoilt, reverse=True):
        return None  # It is being filled in.
    if series[0].shape is not None:
        return WARN if constant and not nans else FAIL
    # A plain number that was never finite is a placeholder or a limit, so long as the rest learns beside it.
    return FAIL if not (spoilt[0] and learns) else WARN if nans else None


def check(policy: ArmPolicy, arm: str, by_step: Mapping[int, Snapshot]) -> Iterator[Finding]:
    steps = {step: by_step[step].values for step in sorted(by_step)}
    digests = [{value.digest for value in values.values()} for values in steps.values()]
    weights = policy.weights(steps[max(steps)]).values()
    learns = len(steps) == 1 or any(not w.nans and w.digest not in digests[0] for w in weights)
    spoilt = {k: s for s in reversed(steps) for k, value in steps[s].items() if value.nans or value.infinities}
    for key, step in spoilt.items():
        role, first = policy.roles(steps[step])[key], steps[step][key]
        series = [values[key] for values in steps.values() if key in values]
        constant = all(first.digest in of_step for of_step in digests) and len(steps) > 1
        excused = role.group in UNCOMPARED or (role.basis and role.group in ("logs", "other"))
        if not excused and (verdict := _verdict(series, constant, learns)):
            message = f"a saved value is not finite after update {step} in the {arm} arm"
            found = (
                f"{first.nans:,} NaN and {first.infinities:,} infinite values, {'constant' if constant else 'changing'}"
            )
            yield rules.NOT_FINITE(key, message, verdict, expected="finite values", actual=found)
