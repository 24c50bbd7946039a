"""Every error that is meant for users. A message names the file, the cause and the remedy."""

from tfinspect.model.urls import hide_secrets


class Error(Exception):
    """The root of all tfinspect errors. Its message never shows a URL's password or signature."""

    exit_status = 2

    def __init__(self, message: str = "") -> None:
        super().__init__(hide_secrets(message))


class InputError(Error):
    """A file is missing, unreadable or not what was expected."""


class DamageError(InputError):
    """A file is of the expected format, but its bytes are cut, changed or absent."""


class AccessError(InputError):
    """A file's bytes cannot be had, although they may be intact: permission is denied, or the network fails."""


class ChangedError(AccessError):
    """A file was replaced, rewritten or removed while it was being read."""


class RejectedInputError(InputError):
    """A model fails on what it is fed."""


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


class LimitError(FormatError):
    """Bytes may be valid, but go past one of our limits. This becomes an InputError, since it is no damage."""
