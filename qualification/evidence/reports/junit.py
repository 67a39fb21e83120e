"""The verdicts as JUnit XML, a case per entry. Incomplete is an error, since CI systems show a skip as green."""

from xml.etree import ElementTree

import junitparser

from qualification.core.findings import FAIL, INCOMPLETE, Finding, overall
from qualification.evidence.manifest import Manifest
from qualification.evidence.reports import view

_RESULTS = {FAIL: junitparser.Failure, INCOMPLETE: junitparser.Error}


def _text(findings: list[Finding]) -> str:
    lines = []
    for finding in findings:
        lines += [
            f"{view.label(finding)} {finding.rule}: {finding.message}",
            *(f"  {k}: {v}" for k, v in view.details(finding)),
        ]
    return "\n".join(lines)


def _case(stage: str, name: str, findings: list[Finding], strict: bool) -> junitparser.TestCase:
    case = junitparser.TestCase(name, f"qualify.{stage}")
    if kind := _RESULTS.get(overall((finding.verdict for finding in findings), strict)):
        worst = view.ranked(findings)
        result = kind(worst[0].message, worst[0].rule)
        result.text = _text(worst)
        case.result = [result]
    else:
        case.system_out = _text(findings)
    return case


def render(manifest: Manifest) -> bytes:
    report = junitparser.JUnitXml("qualify")
    for stage, result in manifest.stages.items():
        by_entry: dict[str, list[Finding]] = {}
        for finding in result.findings:
            by_entry.setdefault(finding.name, []).append(finding)
        suite = junitparser.TestSuite(stage)
        suite.add_testcases([_case(stage, *entry, manifest.scope.strict) for entry in by_entry.items()])
        report.add_testsuite(suite)
    report.update_statistics()
    for suite, result in zip(report, manifest.stages.values(), strict=True):
        suite.time = result.seconds
    report.time = round(sum(result.seconds for result in manifest.stages.values()), 2)
    # junitparser writes through lxml where that is installed, and `verify` needs the same bytes everywhere.
    return b'<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.canonicalize(report.tostring()).encode() + b"\n"
