"""Reversible escaping of CSV text that a spreadsheet would evaluate as a formula."""

import re

# A spreadsheet splits at its locale's delimiter, and then ignores quotes that were written for commas.
_CELL_START = r"(?:^|(?<=[,;|\t\r\n]))"
# Text that already begins with apostrophes gets one more, so that escaping is reversible.
_FORMULA_AHEAD = r"""(?=[\s"']*[-=+@\t\r])"""
_UNESCAPED_FORMULA = re.compile(_CELL_START + _FORMULA_AHEAD)
_ESCAPED_FORMULA = re.compile(f"{_CELL_START}'{_FORMULA_AHEAD}")


def escape_formulas(text: str) -> str:
    """Insert an apostrophe before each formula that begins `text` or follows a delimiter or line break in it."""
    return _UNESCAPED_FORMULA.sub("'", text)


def unescape_formulas(cell: str) -> str:
    """Return the text from which `escape_formulas` made `cell`."""
    return _ESCAPED_FORMULA.sub("", cell) if "'" in cell else cell
