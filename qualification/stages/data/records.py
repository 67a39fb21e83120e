"""What is odd in each split: how often, and the first few places."""

import msgspec

from qualification.io.blend_manifest import Split

SCAN_FILE = "scan.json"
MAX_EXAMPLES, MAX_SHAPES = 5, 2


class Oddity(msgspec.Struct):
    count: int = 0
    examples: list[tuple[int, str]] = []


class File(msgspec.Struct):
    sha256: str
    rows: int = 0
    with_question: int = 0
    with_answer: int = 0
    whole: bool = False
    oddities: dict[str, Oddity] = {}
    shapes: list[list[str]] = []
    """The keys of the rows that have an answer: the first two ways in which they come."""
    listed: Split | None = None

    def notice(self, kind: str, line: int, text: str) -> None:
        oddity = self.oddities.setdefault(kind, Oddity())
        oddity.count += 1
        if len(oddity.examples) < MAX_EXAMPLES:
            oddity.examples.append((line, text[:200]))

    def absorb(self, other: "File") -> None:
        """Adds what was found in other rows of the same file."""
        self.rows += other.rows
        self.with_question += other.with_question
        self.with_answer += other.with_answer
        self.whole &= other.whole
        self.shapes = [*self.shapes, *(shape for shape in other.shapes if shape not in self.shapes)][:MAX_SHAPES]
        for kind, theirs in other.oddities.items():
            ours = self.oddities.setdefault(kind, Oddity())
            ours.count, ours.examples = (
                ours.count + theirs.count,
                sorted(ours.examples + theirs.examples)[:MAX_EXAMPLES],
            )


class Scan(msgspec.Struct):
    files: dict[str, File]
    manifest: str
    near_rows: int
    bad_manifest: str
