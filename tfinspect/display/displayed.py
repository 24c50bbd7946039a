"""How results show themselves: in `print`, at the prompt, in a notebook and as JSON."""

from importlib import import_module
from typing import Any, ClassVar

from tfinspect.display.page import Page


class Displayed:
    view: ClassVar[str]
    """The function that lays the result out, as `module:function`. It is imported only when needed."""

    def page(self, everything: bool = False) -> Page:
        page = Page(everything)
        self.lay_out(page)
        return page

    def lay_out(self, page: Page) -> None:
        module, _, function = self.view.partition(":")
        getattr(import_module(module), function)(self, page)

    def to_json(self) -> dict[str, Any]:
        from tfinspect.display.data import as_data

        return dict(as_data(self))

    def __repr__(self) -> str:
        return self.page().text()

    def _repr_html_(self) -> str:
        return self.page().html()
