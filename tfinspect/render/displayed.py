"""How results show themselves: in `print`, at the prompt, in a notebook and as JSON."""

import pkgutil
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from tfinspect.render.page import Page


class Displayed:
    view: ClassVar[str]
    """The function that lays the result out, as `module:function`. It is imported only when needed."""

    def page(self) -> "Page":
        page: Page = pkgutil.resolve_name(self.view)(self)
        return page

    def to_json(self) -> dict[str, Any]:
        from tfinspect.render.data import as_data

        return dict(as_data(self))

    def __repr__(self) -> str:
        return self.page().text()

    def _repr_html_(self) -> str:
        return self.page().html()
