"""The options that say where a result goes."""

import os

from finetti.errors import OptionError
from finetti.spec.base import Option, Spec, flag
from finetti.spec.values import Switch, Text, switch, text, unchanged

FilePath = str | os.PathLike[str]


def _name(value: object, option: str) -> str:
    if not isinstance(value, str) or not value.strip() or "/" in value:
        raise OptionError(f"{option} {value!r} must be some text with no '/' in it.")
    return value.strip()


class SaveSpec(Spec):
    """What to call the sketch, and where to keep it."""

    name: Text = Option(
        _name, "The experiment's name. Merged with another experiment, its arms become name/arm."
    )
    output: Option[FilePath, FilePath | None] = Option(
        unchanged, "The file to write, such as monday.sketch.", metavar="FILE"
    )


class PrintSpec(Spec):
    """Output."""

    json: Switch = Option(switch, "Print strict JSON alone.", default=False)
    markdown: Switch = Option(switch, "Print the readout as Markdown.", default=False)
    csv: Switch = Option(switch, "Print the result's table as CSV.", default=False)
    html: Text = Option(
        text, "Also save the readout, with its plots, as one self-contained page.", metavar="FILE"
    )

    def check(self) -> None:
        super().check()
        if len(forms := self.given("json", "markdown", "csv")) > 1:
            raise OptionError(f"Give only one of {flag(forms[0])} and {flag(forms[1])}.")


class DetailSpec(Spec):
    """Output."""

    details: Switch = Option(
        switch, "Print every table, below the scorecard.", default=False, record="never"
    )


class ConfigSpec(Spec):
    """Options in a file."""

    config: Option[FilePath, FilePath | None] = Option(
        unchanged,
        "Take options from this TOML experiment file. Options given beside it override it.",
        metavar="FILE",
        record="never",
    )
