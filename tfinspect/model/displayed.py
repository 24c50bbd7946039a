"""How results show themselves: in `print`, at the prompt, in a notebook and as JSON."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from tfinspect.views.page import Page


def _view(spelling: str) -> Any:
    """Views depend on results, so a result finds its own only when it is shown."""
    module, _, name = spelling.partition(":")
    return getattr(import_module(module), name)


class Displayed:
    view: ClassVar[str]
    """The function that lays the result out, as `module:function`. It is imported only when needed."""

    def page(self, everything: bool = False) -> Page:
        page: Page = _view("tfinspect.views.page:Page")(everything)
        self.lay_out(page)
        return page

    def lay_out(self, page: Page) -> None:
        _view(self.view)(self, page)

    def to_json(self) -> dict[str, Any]:
        return dict(_view("tfinspect.views.json_data:as_data")(self))

    def __repr__(self) -> str:
        return self.page().text()

    def _repr_html_(self) -> str:
        return self.page().html()
