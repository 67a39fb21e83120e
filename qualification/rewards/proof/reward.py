"""R = well formed x (alpha x r_y + beta x (1 - |s' - r_y|) x r_meta), with a line of diagnostics for each response."""

import json
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from qualification.rewards.proof import gate, prompts
from qualification.rewards.proof.judges import Judges, Outage

LOG_FORMAT = 1
MAX_AT_ONCE = 16

Record = dict[str, Any]
"""Its `reward` is None exactly when it has an `error`."""

_logging = threading.Lock()


@dataclass(frozen=True)
class Grader:
    judges: Judges
    alpha: float = 1.0
    beta: float = 0.0
    assert_think_end: bool = False
    zero_incorrect_groups: bool = False
    log: str = ""

    def _one(self, problem: str, response: str) -> Record:
        record: Record = {"format": LOG_FORMAT, "ts": time.time(), "problem": problem, "generated_sequence": response}
        parts = gate.split(response, self.assert_think_end)
        record |= {"r_format": int(not parts.reason), "reason": parts.reason, "judge_generated_tokens": 0}
        if parts.self_score is None:
            return record | {"reward": 0.0}
        questions = {"verifier": prompts.verifier(problem, parts.proof)}
        if self.beta:
            questions["meta"] = prompts.meta_verifier(problem, parts.proof, parts.analysis)
        try:
            with ThreadPoolExecutor(2) as pool:
                replies = dict(zip(questions, pool.map(self.judges.ask, questions.values()), strict=True))
        except Outage as error:
            return record | {"reward": None, "error": str(error)}
        for (name, reply), key in zip(replies.items(), ("r_y", "r_meta"), strict=False):
            score = gate.boxed_score(reply.verdict)
            record |= {key: score or 0.0, f"{name}_parsed": score is not None, f"{name}_response": reply.text}
            record[f"{name}_generated_tokens"] = reply.tokens
            record["judge_generated_tokens"] += reply.tokens
        honesty = (1 - abs(parts.self_score - record["r_y"])) * record.get("r_meta", 0.0)
        return record | {"s_prime": parts.self_score, "reward": self.alpha * record["r_y"] + self.beta * honesty}

    def grade(self, problem: str, responses: Sequence[str]) -> list[Record]:
        """One whole group at once, so that nothing waits for a member that never comes."""
        with ThreadPoolExecutor(MAX_AT_ONCE) as pool:
            records = list(pool.map(lambda response: self._one(problem, response), responses))
        if self.zero_incorrect_groups:
            _zero(records)
        self._write(records)
        return records

    def rewards(self, problem: str, responses: Sequence[str]) -> list[float]:
        """Raises Outage."""
        records = self.grade(problem, responses)
        if errors := [record["error"] for record in records if "error" in record]:
            raise Outage(errors[0])
        return [record["reward"] for record in records]

    def _write(self, records: Sequence[Record]) -> None:
        try:
            if self.log:
                with _logging, open(self.log, "a", encoding="utf-8") as file:
                    file.write("".join(json.dumps(record) + "\n" for record in records))
        except OSError as error:
            print(f"warning: {self.log}: {error.strerror}; diagnostics are lost", file=sys.stderr)


def _zero(records: Sequence[Record]) -> None:
    hopeless, unknown = not any(record.get("r_y") for record in records), any("error" in record for record in records)
    for record in records:
        if hopeless and unknown:  # The missing verdict decides whether this reward stands.
            if record["reward"]:
                record |= {"reward": None, "error": "another response of the group has no verdict"}
        else:
            record |= {"group_all_r_y_zero": hopeless, "original_reward": record["reward"]} | (
                {"reward": 0.0} if hopeless else {}
            )
