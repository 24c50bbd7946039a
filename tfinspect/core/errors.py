"""Every error that is meant for users. A message names the file, the cause and the remedy."""


class Error(Exception):
    """The root of all tfinspect errors."""

    exit_status = 2


class InputError(Error):
    """A file is missing, unreadable or not what was expected."""


class DamageError(InputError):
    """A file is of the expected format, but its bytes are cut, changed or absent."""


class UsageError(Error):
    """The options contradict each other or the files."""


class OutputError(Error):
    """The output could not be written, or would replace something that it may not."""


class MissingDependencyError(Error):
    """This step needs a package that is not installed."""


class RefusedError(Error):
    """A repair would need a guess, so nothing was written or assigned."""

    exit_status = 1


class FormatError(Exception):
    """Bytes break their format's rules. The reader that knows the file's name turns this into a DamageError."""
