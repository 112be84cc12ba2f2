"""What the points and commas in the numbers of one delimited file mean.

`1,5` and `0.25` speak for themselves, but `1.200` and `1,200` are read by the other numbers of the same file.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

from shardmix.errors import InputError
from shardmix.model.sources import Source

_POINTS = {"point", "point or thousands"}
_COMMAS = {"comma", "comma or thousands"}


@dataclass
class Interpretation:
    """How the values of one column are read."""

    forms: set[str]
    thousands: str | None = None  # the mark that groups digits, where it could be taken for a decimal mark
    spoiler: str | None = None  # what makes text of a column that would otherwise hold numbers
    warnings: list[str] = field(default_factory=list)


class Marks:
    """The decimal mark of a file, from `read.decimal` or else from the forms of all its columns."""

    def __init__(self, source: Source, separator: str, columns: Collection[set[str]]) -> None:
        self._source = source
        self._stated = source.options.get("decimal")
        self._separator = separator
        self._seen = {form for forms in columns if "text" not in forms for form in forms}
        comma_is_sure = separator == ";" or "comma" in self._seen
        self._decimal = self._stated or ("." if separator == "," else "," if comma_is_sure else None)

    def interpret(self, name: str, forms: set[str], declared: bool) -> Interpretation:
        """Decide what the points and commas mean in the column `name`, whose values have these `forms`.

        `declared` says that the column has a numeric type already, so that it cannot turn into text.
        """
        result = Interpretation(forms - _POINTS - _COMMAS - {"millions"})
        if "text" in forms and not declared:
            return result
        if forms & {"point or thousands", "millions"}:
            self._read_points(name, forms, result)
        if forms & _COMMAS:
            self._read_commas(name, forms, result, declared)
        if "point" in forms:
            result.forms.add("float")
        if declared and self._stated == ".":
            result.thousands = ","
        return result

    def _read_points(self, name: str, forms: set[str], result: Interpretation) -> None:
        """Decide on values such as `1.200`."""
        commas_only = self._decimal == "," and self._seen & _COMMAS and "point" not in self._seen
        if "point" not in forms and (self._stated == "," or (commas_only and not self._stated)):
            result.forms.add("small")
            result.thousands = "."
            self._doubt(name, result, "1.200", "1200")
        elif "millions" in forms:
            result.forms.add("text")
            result.spoiler = "a second point"
        else:
            result.forms.add("float")
            mixed = self._decimal == "," and self._seen & _COMMAS and ("point" not in forms or forms & _COMMAS)
            if mixed or (self._separator == ";" and "point" not in self._seen):
                self._doubt(name, result, "1.200", "1.2")

    def _read_commas(self, name: str, forms: set[str], result: Interpretation, declared: bool) -> None:
        """Decide whether commas are decimal. Where they are not, the values are text."""
        if self._decimal == "," or declared:
            result.forms.add("float")
            if "comma" not in self._seen and (self._decimal != "," or "point" in self._seen):
                self._doubt(name, result, "1,200", "1.2")
            elif self._separator != ";" and not declared:  # It may as well be a list of labels.
                self._doubt(name, result, "1,5", "1.5")
        elif self._decimal is None and "comma or thousands" in forms:
            raise InputError(
                f"In {self._source.path}, the commas of '{name}' could be decimal or mark thousands. Set read.decimal."
            )
        else:
            result.forms.add("text")
            result.spoiler = "a comma"

    def _doubt(self, name: str, result: Interpretation, written: str, meaning: str) -> None:
        """Warn that a number `written` so is given this `meaning`, unless `read.decimal` has decided that."""
        if not self._stated:
            result.warnings.append(
                f"In the column '{name}' of {self._source.name}, a number such as {written} is read as {meaning}. "
                "Confirm or change that with read.decimal."
            )
