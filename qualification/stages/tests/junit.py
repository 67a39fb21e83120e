"""JUnit XML in its common dialects. Cases are classified from their own elements; headers are only reported.

junitparser does not read them, because it calls a disabled test and a test that failed once "passed".
"""

from dataclasses import dataclass
from enum import StrEnum
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from qualification.io.messages import InputError

_RETRIES = {"flakyfailure", "flakyerror", "rerunfailure", "rerunerror", "rerun"}
_NOT_RUN = {"notrun", "skipped", "skip", "disabled", "suppressed", "ignored", "pending"}
_FAILED = {"fail", "failed", "failure", "error"}


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    XFAILED = "xfailed"
    UNFINISHED = "unfinished"


@dataclass(frozen=True)
class Case:
    id: str
    status: Status
    message: str
    retried: bool
    properties: frozenset[str]


@dataclass(frozen=True)
class Report:
    cases: list[Case]
    suite_failures: int
    """Failures that a suite's header or its own children declare."""
    timestamps: list[str]


def parse(data: bytes, source: str) -> Report:
    try:
        root = ElementTree.fromstring(data if data[:1] not in b" \t\r\n" else data.lstrip(), forbid_dtd=False)
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{source}: not readable XML: {error}") from None
    if _tag(root) not in ("testsuites", "testsuite"):
        raise InputError(f"{source}: the root is <{_tag(root)}>, not <testsuites> or <testsuite>")
    suites = [element for element in root.iter() if _tag(element) in ("testsuites", "testsuite")]
    cases = [_case(child, suite) for suite in root.iter() for child in suite if _tag(child) == "testcase"]
    declared = max(
        _number(suite, "failures") + _number(suite, "errors") + sum(_tag(child) in _FAILED for child in suite)
        for suite in suites
    )
    return Report(cases, declared, [stamp for suite in suites if (stamp := suite.get("timestamp"))])


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2].lower()


def _number(element: Element, attribute: str) -> int:
    text = element.get(attribute, "").strip()
    return int(text) if text.isdecimal() and len(text) < 18 else 0


def _case(element: Element, suite: Element) -> Case:
    children = {_tag(child): child for child in element}
    states = {element.get("status", "").lower(), element.get("result", "").lower()}
    detail = next((children[tag] for tag in ("failure", "error", "skipped") if tag in children), None)
    message = "" if detail is None else (detail.get("message") or detail.text or "").strip()
    if "failure" in children or "error" in children or states & _FAILED:
        status = Status.FAILED
    elif not element.get("name"):
        status = Status.UNFINISHED
    elif detail is not None and detail.get("type") == "pytest.xfail" and not message.startswith("[NOTRUN]"):
        status = Status.XFAILED
    else:
        status = Status.SKIPPED if detail is not None or states & _NOT_RUN else Status.PASSED
    owner = element.get("classname", suite.get("name", ""))
    properties = frozenset(item.get("name", "") for item in children.get("properties", ()) if item.get("value"))
    identity = "::".join(part for part in (owner, element.get("name", "")) if part)
    return Case(identity, status, message, bool(_RETRIES & set(children)), properties)
