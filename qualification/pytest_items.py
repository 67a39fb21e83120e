"""The entries of a plan, as pytest's items."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import pytest

from qualification.core.findings import PASS, overall
from qualification.core.plan import DEFAULT_FILE
from qualification.engine import run as runner
from qualification.engine.collect import Silent
from qualification.evidence.reports import view
from qualification.io.hashing import default_jobs
from qualification.io.messages import InputError, PlanError
from qualification.pytest_plugin import INSIDE


class EntryItem(pytest.Item):
    def __init__(self, *, options: runner.Options, others: set[str], **arguments: Any) -> None:
        super().__init__(**arguments)
        self.options, self.others = options, others

    def runtest(self) -> None:
        out = Path(tempfile.mkdtemp(prefix="qualify-", dir=self.config._tmp_path_factory.getbasetemp()))  # type: ignore[attr-defined]
        with mock.patch.dict(os.environ, {INSIDE: "1"}):
            manifest = runner.run(runner.prepare(replace(self.options, out=out)), Silent()).manifest
        # A waiver may be meant for another entry, and those have tests of their own.
        findings = [f for _, f in manifest.findings() if f.name not in self.others and f.rule != "waive.unused"]
        self.user_properties.append(("evidence", str(out)))
        if (verdict := overall((finding.verdict for finding in findings), self.options.strict)) is not PASS:
            lines = [
                line
                for finding in view.ranked(findings)
                for line in (
                    f"{view.label(finding)} {finding.rule}: {finding.message}",
                    *(f"  {k}: {v}" for k, v in view.details(finding)),
                )
            ]
            pytest.fail("\n".join([*lines, f"The verdict is {verdict}. Evidence: {out}"]), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class PlanFile(pytest.File):
    def collect(self) -> Iterator[EntryItem]:
        given = self.config.option
        options = runner.Options(given.qualify_stage, self.path, given.qualify_python, jobs=default_jobs())
        prepared = runner.prepare(options := replace(options, strict=given.qualify_strict))
        for stage in prepared.stages:
            names = [entry.name for entry in prepared.plan.entries(stage)]
            for name in names:
                entry_options, label = replace(options, stages=[stage], only=name), (
                    stage if name == stage else f"{stage}[{name}]"
                )
                yield EntryItem.from_parent(self, name=label, options=entry_options, others=set(names) - {name})


def collect(session: pytest.Session) -> list[pytest.Item]:
    config = session.config
    nearest = next(
        (folder for folder in (config.invocation_params.dir, config.rootpath) if (folder / DEFAULT_FILE).exists()),
        Path(),
    )
    path = Path(config.option.qualify_plan or nearest / DEFAULT_FILE).absolute()
    try:
        return list(PlanFile.from_parent(session, path=path).collect())
    except (InputError, PlanError) as error:
        raise pytest.UsageError(f"--qualify: {error}") from None
