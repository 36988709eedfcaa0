"""The exceptions that finetti raises. Each message names the problem and the remedy."""


class FinettiError(Exception):
    """Base of every error that finetti raises on purpose."""


class DataError(FinettiError, ValueError):
    """A file, table, column or value cannot be used as it is."""


class OptionError(FinettiError, ValueError):
    """An option is unknown, out of range, or at odds with another."""


class LimitError(FinettiError, ValueError):
    """The input is past one of the stated limits."""


class MissingExtraError(FinettiError, ImportError):
    """An optional package is needed and not installed."""
