"""The `tfinspect` command."""

import codecs
import errno
import gc
import io
import os
import signal
import sys

import click

import tfinspect
from tfinspect.cli import graphs, logs, restoring, teaching, tracing, viewing
from tfinspect.model.errors import Error, OutputError
from tfinspect.model.urls import hide_secrets

_INTERRUPTED, _BROKEN_PIPE = 130, 141
_BARS = str.maketrans("\u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588\u258f", "_.-:=+*#|")


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        """Files have errors of their own, so an OSError here is from standard output or a temporary folder."""
        try:
            status = super().invoke(ctx)
            sys.stdout.flush()
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would try again at exit
            if error.errno in (errno.EPIPE, errno.EINVAL) and not error.filename:  # Windows gives the latter
                return _BROKEN_PIPE
            place = error.filename or "standard output"
            raise OutputError(f"Cannot write to {place}: {error.strerror}. Make room there.") from error
        return status


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(tfinspect.__version__, prog_name="tfinspect")
def cli() -> None:
    """Find out whether a TensorFlow checkpoint will restore correctly into your model, why not, and repair it.

    Exit status: 0 all is well, 1 a problem was found, 2 bad usage or unreadable input.
    """


for command in (
    restoring.check,
    restoring.fix,
    viewing.ls,
    viewing.show,
    viewing.stats,
    viewing.diff,
    viewing.export,
    graphs.graph,
    tracing.trace,
    logs.logs,
    logs.scalars,
    teaching.demo,
    teaching.run,
):
    cli.add_command(command)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # our blocks are small, and we bring our own threads
    gc.set_threshold(5_000_000)  # graphs are many small objects and no cycles; collecting them would double the time
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that unfinished output is removed
    codecs.register_error("plain", _in_plain_letters)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="plain")
    status = run(sys.argv[1:])
    gc.freeze()  # spares the interpreter a last pass over every object
    sys.exit(status)


def _in_plain_letters(error: UnicodeError) -> tuple[str, int]:
    """For a terminal that lacks a character: bars and sparklines in ASCII, and anything else escaped."""
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(_BARS)
    return text.encode("ascii", "backslashreplace").decode(), error.end


def run(arguments: list[str]) -> int:
    try:
        status = cli.main(arguments, prog_name="tfinspect", standalone_mode=False)
    except click.ClickException as error:
        error.show(message := io.StringIO())
        sys.stderr.write(hide_secrets(message.getvalue()))  # it may repeat an argument
        return error.exit_code
    except Error as error:
        _show_error(error)
        return error.exit_status
    except MemoryError:
        _show_error(Error("There is not enough memory for this step. Check that the files are intact, or free some."))
        return Error.exit_status
    except click.Abort, KeyboardInterrupt:
        return _INTERRUPTED
    return int(status or 0)


def _show_error(error: Error) -> None:
    from tfinspect.views.page import Page

    page = Page()
    page.whole_names = True
    page.width = page.width if sys.stderr.isatty() else sys.maxsize  # one line in a log
    page.paragraph(str(error), lead=("refused: " if error.exit_status == 1 else "error: ", "bold red"))
    page.show(sys.stderr)
