"""JUnit XML: one test for each case. A change is a failure, and a fault of ours or of the machine is an error."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from shapeguard.core.comparison import Comparison
from shapeguard.report import plain
from shapeguard.report import sentences as summary
from shapeguard.report.causes import listing, stories
from shapeguard.report.formats import text
from shapeguard.report.overview import Digest
from shapeguard.report.plain import printable


def render(digest: Digest) -> str:
    cases = [_case(digest, item) for item in digest.diff.comparisons]
    if digest.state == "unfinished" and not digest.diff.left_open:
        cases.append(_error(digest.obstacle))
    return _document(cases)


def failed(message: str) -> str:
    return _document([_error(message)])


def _error(message: str) -> Element:
    case = Element("testcase", classname="shapeguard", name="run")
    SubElement(case, "error", message=printable(message))
    return case


def _case(digest: Digest, item: Comparison) -> Element:
    case = Element("testcase", classname="shapeguard", name=printable(item.label))
    troubles = list(summary.exceptions_of(item))
    culprits = digest.culprits_of(item)
    if item.status == "changed" or culprits:
        changes = digest.changes_of(item)
        causes = [f"{story[0].subject}: {story[0].headline}" for story in stories([("", changes)], digest.diff.strict)]
        verdicts = [list(summary.verdict(culprit, 5)) for culprit in culprits]
        message = ". ".join([listing(causes, 3, "; "), *(lines[0] for lines in verdicts)])
        told = text.changes([(item.label, changes)], digest.diff.strict, 20)
        SubElement(case, "failure", message=printable(message)).text = plain.join(*told, *verdicts, troubles)
    elif item.status != "same":
        tag = "error" if item.is_unfinished else "failure" if item.status in ("new", "missing") else "skipped"
        SubElement(case, tag, message=printable(troubles[0])).text = plain.join(troubles)
    elif troubles:
        SubElement(case, "system-out").text = plain.join(troubles)
    return case


def _document(cases: list[Element]) -> str:
    counts = {
        name: str(sum(case.find(tag) is not None for case in cases))
        for name, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped"))
    }
    root = Element("testsuites")
    SubElement(root, "testsuite", {"name": "shapeguard", "tests": str(len(cases)), **counts}).extend(cases)
    ElementTree.indent(root)
    return str(ElementTree.tostring(root, encoding="us-ascii", xml_declaration=True), "ascii")
