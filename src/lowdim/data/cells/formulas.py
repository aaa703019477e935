"""Text that a spreadsheet would run, and the apostrophe that stops it."""

from typing import Any

import pyarrow.compute as pc

# A formula opens with one of these signs and goes on.
_FORMULA = r"(?s:[\t\r]|\s*[=+\-@].)"
GUARDED = f"^'({_FORMULA})"
# These have no reference, function or second operand, so they are values. RE2's \s lacks the Unicode spaces.
_SPACES = r"[\s\p{Zs}]*"
_VALUE_FORMS = (
    # -1,234.5, -$51.30, +1.5e3, -5 %
    rf"{_SPACES}(?:\p{{Sc}}{_SPACES})?[.,]?[0-9](?:[0-9.,'\x{{2019}}\p{{Zs}}]*)(?:[eE][-+]?[0-9]+)?{_SPACES}[\p{{Sc}}%]?",
    r"(?:[0-9]+ days?,? ?\+?)?(?:[0-9]+(?::[0-9]{2}){1,2}(?:[.,][0-9]+)?)?",  # -1:30, -1 days +23:59:00
    r"(?i:inf|infinity|nan)|-+",
)
_SIGNED_VALUE = rf"^\s*[-+](?:{'|'.join(_VALUE_FORMS)})\s*$"


def guard(text: Any) -> tuple[Any, int]:
    """Return the text with an apostrophe before each formula, and the number of formulas."""
    has_sign = pc.match_substring_regex(text, "^" + _FORMULA).fill_null(False)
    if not has_sign.true_count:
        return text, 0
    is_value = pc.match_substring_regex(text.filter(has_sign), _SIGNED_VALUE)
    if not is_value.false_count:
        return text, 0
    is_formula = pc.replace_with_mask(has_sign, has_sign, pc.invert(is_value))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text), is_value.false_count


def unguard(text: Any) -> Any:
    return pc.replace_substring_regex(text, GUARDED, r"\1")
