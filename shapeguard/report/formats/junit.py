"""JUnit XML: one test for each case. A change is a failure, and a fault of ours or of the machine is an error."""

from collections.abc import Iterable
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from shapeguard.core.comparison import Comparison
from shapeguard.core.results import Bisection, Diff
from shapeguard.report import plain, searches, sentences
from shapeguard.report.causes import Sides
from shapeguard.report.formats.text.causes import group_blocks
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
    warnings = overview.warnings_of(item, whole=True)
    if item.status == "changed" or overview.culprits_of(item):
        message, text = _failure(overview, item, warnings)
        SubElement(case, "failure", message=printable(message)).text = text
    elif item.status != "same":
        tag = "error" if item.is_unfinished else "failure" if item.status in ("new", "missing") else "skipped"
        SubElement(case, tag, message=printable(overview.warnings_of(item)[0])).text = plain.join(warnings)
    elif notes := [
        *warnings,
        *sentences.not_exercised([(item.label, item.not_exercised)], False, sentences.code_not_run(overview.diff, 3)),
        *sentences.values_note([item.case]),
    ]:
        SubElement(case, "system-out").text = plain.join(notes)
    return case


def _failure(overview: Overview, item: Comparison, warnings: list[str]) -> tuple[str, str]:
    """Return the message and the text for a case that has changed."""
    sections, parts = overview.sections_of(item), [overview.impact_in([item]).removesuffix(".")]
    blocks: list[Iterable[str]] = []
    for section in sections:
        causes = [cause for (finding,) in section.shown_groups for cause in finding.causes]
        parts.append(listing([f"{cause.subject}: {cause.headline}" for cause in causes], 3, "; "))
        blocks += group_blocks(section.groups, overview.strict, 20, with_impacts=len(sections) > 1)
        errors = (Sides.of(cause.own[0], whole=True) for cause in causes if cause.sides() != cause.sides(whole=True))
        blocks += ([f"In full: {sides.before} -> {sides.after}"] for sides in errors)
        if section.culprit:
            lines = list(searches.culprit_lines(section.culprit, 5, with_url=True))
            parts.append(lines[0])
            blocks.append(lines)
    parts += (f"No culprit: {line}" for line in searches.untraced(overview.search, item.case))
    ending = [*warnings, *searches.untested(overview.search, 10, whole=True)]
    return ". ".join(parts), plain.join(*blocks, [*ending, *overview.fix_line(item.config)])


def _document(cases: list[Element]) -> str:
    counts = {
        name: str(sum(case.find(tag) is not None for case in cases))
        for name, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped"))
    }
    root = Element("testsuites")
    SubElement(root, "testsuite", {"name": "shapeguard", "tests": str(len(cases)), **counts}).extend(cases)
    ElementTree.indent(root)
    return str(ElementTree.tostring(root, encoding="us-ascii", xml_declaration=True), "ascii")
