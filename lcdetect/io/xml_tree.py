"""Parse untrusted XML, rejecting entities and limiting the element count and nesting depth."""

import re
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from lcdetect.core.errors import DataError
from lcdetect.core.files import PathLike

MAX_NESTING_DEPTH = 64
MAX_ELEMENTS = 5_000_000
_LINE_ATTRIBUTE = "lcdetect line"  # Not a valid XML name, so it cannot collide with an attribute.
_COMMENT_PATTERN = re.compile(rb"<!--.*?(?:-->|\Z)", re.DOTALL)


class _BoundedTreeBuilder(TreeBuilder):
    """A tree builder that enforces the limits and records the line number of each element."""

    parser: DefusedXMLParser
    depth = 0
    element_count = 0

    def start(self, tag: str, attributes: dict[str, str]) -> Element:  # type: ignore[override]
        self.depth += 1
        self.element_count += 1
        line = self.parser.parser.CurrentLineNumber
        if self.depth > MAX_NESTING_DEPTH or self.element_count > MAX_ELEMENTS:
            raise ParseError(f"over {MAX_NESTING_DEPTH} levels or {MAX_ELEMENTS:,} elements: line {line}")
        attributes[_LINE_ATTRIBUTE] = line
        return super().start(tag, attributes)

    def end(self, tag: str) -> Element:
        self.depth -= 1
        return super().end(tag)


def strip_comments(content: bytes) -> bytes:
    """Remove the XML comments from `content`, preserving line numbers.

    Comments in real files contain "--" and text in other encodings, which XML forbids.
    """
    return _COMMENT_PATTERN.sub(lambda comment: b"\n" * comment[0].count(b"\n"), content)


def parse_xml(content: bytes, path: PathLike) -> Element:
    """Return the root element of `content`. Raise DataError, naming `path`, for invalid, oversized or unsafe XML."""
    builder = _BoundedTreeBuilder()
    builder.parser = parser = DefusedXMLParser(target=builder)
    try:
        parser.feed(strip_comments(content))
        return parser.close()
    except DefusedXmlException as error:
        raise DataError(f"{path}: XML entities are not accepted") from error
    except (ParseError, LookupError, ValueError) as error:
        raise DataError(f"{path}: damaged or incomplete XML: {error}") from error


def get_text(element: Element, path: str) -> str:
    """Return the stripped text of the first match of `path` under `element`, or an empty string."""
    return (element.findtext(path) or "").strip()


def get_line_number(element: Element) -> str:
    """Return the source line number of `element`, or "?" if it does not come from `parse_xml`."""
    return element.get(_LINE_ATTRIBUTE, "?")
