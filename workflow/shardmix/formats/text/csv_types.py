"""The types of delimited text. A column gets a type only if every value of it, in every file, keeps its meaning."""

from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", r"\N"]
_WHOLE = r"(0|[1-9]\d*)"
_EXPONENT = r"([eE][+-]?\d+)?"
# The forms that a value can have. The first that fits is its form, and a value that fits none is "text".
_FORMS = {
    "small": r"-?(0|[1-9]\d{0,14})",  # a float holds these exactly
    "long": r"-?[1-9]\d{15,}",
    "signed": rf"\+{_WHOLE}",
    "point or thousands": r"[+-]?[1-9]\d{0,2}\.\d{3}",
    "point": rf"[+-]?({_WHOLE}\.\d*|\.\d+){_EXPONENT}",
    "float": rf"[+-]?{_WHOLE}{_EXPONENT}|(?i:[+-]?(nan|inf|infinity))",  # with no decimal mark
    "millions": r"[+-]?[1-9]\d{0,2}(\.\d{3}){2,4}",
    "comma or thousands": r"[+-]?[1-9]\d{0,2},\d{3}",
    "comma": rf"[+-]?({_WHOLE}|[1-9]\d{{0,2}}(\.\d{{3}})+),\d+{_EXPONENT}",
    "bool": r"(?i:true|false)",
}
_MAY_BE_INTEGERS = ("small", "long", "point or thousands", "millions")


def _present(values: pa.Array, missing: Sequence[str]) -> pa.Array:
    """The values without the spaces around them, and with null for each spelling in `missing`."""
    values = pc.replace_substring(pc.utf8_trim_whitespace(values), "−", "-")
    return pc.if_else(pc.is_in(values, pa.array(missing, values.type)), None, values)


def forms(values: pa.Array, missing: Sequence[str]) -> tuple[set[str], str | None]:
    """Find which of `_FORMS` occur among these strings. `missing` has the spellings of null.

    Gives the forms, and an example of what makes text of a column that mostly holds numbers, or None. The forms may
    also include "text", "negative", "huge" for integers that only uint64 holds, and "word" for a spelling of null.
    """
    words = pa.array([word for word in missing if word], values.type)
    found = {"word"} if pc.any(pc.is_in(values, words)).as_py() else set()
    values = _present(values, missing).drop_null()
    count = len(values)
    for name, pattern in _FORMS.items():
        if not len(values):
            break
        fits = pc.match_substring_regex(values, f"^({pattern})$")
        if pc.any(fits).as_py():
            own = values.filter(fits)
            found |= _integer_forms(own) if name == "long" else {name}
            found |= {"negative"} if name in _MAY_BE_INTEGERS and pc.any(pc.starts_with(own, "-")).as_py() else set()
            values = values.filter(pc.invert(fits))
    odd = values.filter(pc.invert(pc.utf8_is_digit(values))) if len(values) <= count // 2 else values[:0]
    return found | {"text"} if len(values) else found, odd[0].as_py()[:40] if len(odd) else None


def _integer_forms(values: pa.Array) -> set[str]:
    """The form of these long integers: "long" if int64 holds them, "huge" if uint64 does, and else "text"."""
    for name, kind in (("long", pa.int64()), ("huge", pa.uint64())):
        try:
            values.cast(kind)
        except pa.ArrowInvalid:
            continue
        return {name}
    return {"text"}


def type_of(found: Collection[str]) -> pa.DataType:
    """The type for these forms, after `csv_marks` has decided what their points and commas mean."""
    own = set(found) - {"word", "negative"}
    if not own:
        return pa.string() if "word" in found else pa.null()
    if own <= {"small", "long"}:
        return pa.int64()
    if own <= {"small", "long", "huge"} and "negative" not in found:
        return pa.uint64()
    if own <= {"small", "signed", "float"} and "float" in own:
        return pa.float64()
    return pa.bool_() if own == {"bool"} else pa.string()


def are_numbers_with_floats(found: Collection[str]) -> bool:
    """Whether all values of a column with these forms are numbers, and some are written as floats."""
    return "float" in found and set(found) <= {"float", "small", "signed", "long", "huge", "negative"}


def parse(values: pa.Array, kind: pa.DataType, missing: Sequence[str], thousands: str | None = None) -> pa.Array:
    """Parse strings as `kind`, with null for the spellings in `missing`. A value that does not fit raises ArrowInvalid.

    `thousands` is the mark that groups digits in this column, where it could be taken for a decimal mark.
    """
    values = values.cast(pa.large_string())
    if kind in (pa.string(), pa.large_string()):
        return values
    if pa.types.is_null(kind):
        return pa.nulls(len(values))
    values = _present(values, missing)
    if pa.types.is_floating(kind):
        values = _with_points(_ungrouped(values, thousands))
    elif pa.types.is_integer(kind):
        values = pc.utf8_ltrim(_ungrouped(values, thousands), "+")
    return values.cast(kind)


def plain_numbers(values: pa.Array, missing: Sequence[str], thousands: str | None) -> pa.Array:
    """Rewrite numbers in the plain form that `cast` reads, and keep all their digits: `+1.234,5` becomes `1234.5`."""
    values = _present(values.cast(pa.large_string()), missing)
    return pc.utf8_ltrim(_with_points(_ungrouped(values, thousands)), "+")


def _ungrouped(values: pa.Array, thousands: str | None) -> pa.Array:
    """Take out the mark that groups thousands."""
    if not thousands:
        return values
    decimal = "," if thousands == "." else "."
    grouped = pc.match_substring_regex(values, rf"^[+-]?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([{decimal}]\d*)?$")
    return pc.if_else(grouped, pc.replace_substring(values, thousands, ""), values)


def _with_points(values: pa.Array) -> pa.Array:
    """Turn decimal commas into points."""
    if not pc.any(pc.match_substring(values, ",")).as_py():
        return values
    comma = pc.match_substring_regex(values, r"^[+-]?(\d*|\d{1,3}(\.\d{3})+),[^.]*$")
    return pc.if_else(comma, pc.replace_substring(pc.replace_substring(values, ".", ""), ",", "."), values)
