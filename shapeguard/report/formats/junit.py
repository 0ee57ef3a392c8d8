"""JUnit XML: one test for each case. A change is a failure, and a fault of ours or of the machine is an error."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from shapeguard.core.comparison import Comparison
from shapeguard.core.results import Bisection, Diff
from shapeguard.report import plain, searches, sentences
from shapeguard.report.causes import group_causes
from shapeguard.report.formats.text.changes import cause_blocks
from shapeguard.report.impact import impact_line
from shapeguard.report.overview import Overview
from shapeguard.report.plain import listing, printable


def diff(result: Diff | Bisection, verbose: bool) -> str:
    overview = Overview(result)
    cases = [_case(overview, item) for item in overview.diff.comparisons]
    return _document([*cases, _error(overview.general_failure)] if overview.general_failure else cases)


bisect = diff


def failure(message: str, exit_code: int) -> str:
    return _document([_error(message)])


def _error(message: str) -> Element:
    case = Element("testcase", classname="shapeguard", name="run")
    SubElement(case, "error", message=printable(message))
    return case


def _case(overview: Overview, item: Comparison) -> Element:
    case = Element("testcase", classname="shapeguard", name=printable(item.label))
    warnings = list(sentences.not_compared(item))
    culprits = [list(searches.culprit_lines(culprit, 5)) for culprit in overview.culprits_of(item)]
    if item.status == "changed" or culprits:
        changes = [(item.label, overview.changes_of(item))]
        causes = [f"{group[0].subject}: {group[0].headline}" for group in group_causes(changes, overview.strict)]
        impact = impact_line([overview.case_impact(item)])
        message = ". ".join([f"Impact: {impact}", listing(causes, 3, "; "), *(lines[0] for lines in culprits)])
        text = plain.join(
            *cause_blocks(changes, overview.strict, 20),
            *culprits,
            [*warnings, *searches.untested(overview.search, 10), *overview.fix_line(item.config)],
        )
        SubElement(case, "failure", message=printable(message)).text = text
    elif item.status != "same":
        tag = "error" if item.is_unfinished else "failure" if item.status in ("new", "missing") else "skipped"
        SubElement(case, tag, message=printable(warnings[0])).text = plain.join(warnings)
    elif notes := [
        *warnings,
        *sentences.not_exercised([(item.label, item.not_exercised)], False, sentences.code_not_run(overview.diff, 3)),
    ]:
        SubElement(case, "system-out").text = plain.join(notes)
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
