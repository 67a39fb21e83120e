"""The facts of a campaign, and what reports draw from them."""

from collections.abc import Iterator, Sequence

from qualification.core.facts import MEASURES, REHEARSAL, Entries, EntryResult, Fact
from qualification.core.sections import NOT_RUN, Column, Section
from qualification.resume import facts as of_resumes
from qualification.training import facts as of_training

DEVICE, LAUNCHER = Fact("device", str), Fact("launcher", str)
REAL_WEIGHTS, GPUS = Fact("real_weights", bool), Fact("gpus", int)
PUBLIC = (*of_resumes.PUBLIC, of_training.RANKS, DEVICE, LAUNCHER, REHEARSAL, REAL_WEIGHTS, GPUS)


def limits(entries: Sequence[EntryResult]) -> Iterator[str]:
    if not any(GPUS.of(entry.facts) for entry in entries):
        rehearsed = any(REHEARSAL.of(entry.facts) for entry in entries)
        reason = "The campaign was a CPU rehearsal." if rehearsed else "No GPU campaign ran."
        yield f"{reason} Nothing here speaks for training on a GPU."


def report(entries: Entries) -> Iterator[Section | Column]:
    cells, terms, hardware, rehearsed = {}, {}, "", False
    for name, entry in list(entries.items())[1:]:  # The first result is the campaign's own.
        rehearsed = bool(REHEARSAL.of(entry.facts))
        cells[name] = f"{NOT_RUN} (CPU rehearsal: {entry.verdict})" if rehearsed else str(entry.verdict)
        if measures := MEASURES.of(entry.facts):
            times = [f"{activity} {one:.1f} and {other:.1f} s" for activity, (one, other) in measures.seconds.items()]
            peaks = [f"{place} peak {max(sizes) / 2**30:.2f} GiB" for place, sizes in measures.peak_bytes.items()]
            terms[name], hardware = "; ".join(times + peaks), measures.match["hardware"]
    yield from (Column(3, "GPU end to end", cells), Column(4, "Matched speed", {}, "not measured"))
    yield from of_resumes.sections(entries)
    yield from of_training.sections(entries)
    if terms:
        note = f"The two unbroken runs, on {hardware}. `qualify compare` matches them against another bundle's."
        yield Section("Time and memory" + (" of the CPU rehearsal" if rehearsed else ""), note, terms=terms)
