"""The plugin that TensorBoard loads. The rest is imported with the first request, to keep its start quick."""

from collections.abc import Callable
from functools import partial
from importlib.resources import files
from typing import Any

from tensorboard.backend import http_util
from tensorboard.plugins import base_plugin
from werkzeug import Request

from tfinspect.formats import storage
from tfinspect.model.errors import Error

_SCRIPTS = ("index.js", "dom.js", "variables.js", "tensor.js", "restore.js", "changes.js", "findings.js")
_QUESTIONS = ("catalog", "variables", "stats", "tensor", "check", "report", "diff", "drift", "graph")


class InspectorPlugin(base_plugin.TBPlugin):  # type: ignore[misc]
    plugin_name = "tfinspect"

    def __init__(self, context: Any) -> None:
        self._logdir = storage.as_path(context.logdir or "")

    def frontend_metadata(self) -> Any:
        return base_plugin.FrontendMetadata(es_module_path="/index.js", tab_name="tfinspect")

    def is_active(self) -> bool:
        from tfinspect.board.catalog import has_content

        with storage.confined_to(self._logdir):
            return has_content(self._logdir)

    def get_plugin_apps(self) -> dict[str, Callable[..., Any]]:
        routes = {f"/{name}": partial(_static, "text/javascript", [f"board/static/{name}"]) for name in _SCRIPTS}
        routes["/style.css"] = partial(_static, "text/css", ["views/picture.css", "board/static/style.css"])
        routes |= {f"/{question}": partial(self._answer, question) for question in _QUESTIONS}
        return {path: Request.application(route) for path, route in routes.items()}

    def _answer(self, question: str, request: Request) -> Any:
        from tfinspect.board.answers import Answers
        from tfinspect.views.json_data import json_text

        status = 200
        try:
            with storage.confined_to(self._logdir):
                answer = getattr(Answers(self._logdir, request.args), question)()
        except Error as error:
            answer, status = {"error": str(error)}, 400
        return http_util.Respond(request, json_text(answer), "application/json", code=status)


def _static(kind: str, paths: list[str], request: Request) -> Any:
    return http_util.Respond(
        request, "\n".join(files("tfinspect").joinpath(path).read_text("utf-8") for path in paths), kind
    )
