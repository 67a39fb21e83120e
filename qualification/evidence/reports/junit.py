"""The verdicts as JUnit XML, a case per entry. Incomplete is an error, since CI systems show a skip as green."""

from xml.etree import ElementTree

from qualification.core.findings import FAIL, INCOMPLETE, Finding, overall
from qualification.evidence.manifest import Manifest
from qualification.evidence.reports import view

_TAGS = {FAIL: "failure", INCOMPLETE: "error"}


def _text(findings: list[Finding]) -> str:
    lines = []
    for finding in findings:
        lines += [
            f"{view.label(finding)} {finding.rule}: {finding.message}",
            *(f"  {k}: {v}" for k, v in view.details(finding)),
        ]
    return "\n".join(lines)


def render(manifest: Manifest) -> bytes:
    root = ElementTree.Element("testsuites", name="qualify")
    for stage, result in manifest.stages.items():
        suite = ElementTree.SubElement(root, "testsuite", name=stage, time=f"{result.seconds:.2f}")
        by_entry: dict[str, list[Finding]] = {}
        for finding in result.findings:
            by_entry.setdefault(finding.name, []).append(finding)
        for name, findings in by_entry.items():
            case = ElementTree.SubElement(suite, "testcase", classname=f"qualify.{stage}", name=name)
            if tag := _TAGS.get(overall((finding.verdict for finding in findings), manifest.scope.strict)):
                worst = view.ranked(findings)
                ElementTree.SubElement(case, tag, type=worst[0].rule, message=worst[0].message).text = _text(worst)
            else:
                ElementTree.SubElement(case, "system-out").text = _text(findings)
    for element in (root, *root):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            element.set(attribute, str(len(list(element.iter(tag)))))
    ElementTree.indent(root)
    return b'<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode").encode() + b"\n"
