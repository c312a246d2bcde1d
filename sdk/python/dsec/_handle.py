"""What all handles share."""

import functools
from typing import Any, ClassVar

from dsec._call import Call, Owned, decode, parse
from dsec._driver import Blocking, Steps, operation, run_blocking
from dsec._native import function
from dsec.results import Record


class Handle:
    """Dropping a handle changes nothing on the platform."""

    _kind: ClassVar[str]

    def __init__(self, parent: "Handle", call: Call) -> None:
        self._client: Owned = parent._client  # Freeing the client would close it.
        self._family: dict[str, Any] = parent._family
        self._native = call.take(self._kind)

    def _wrap(self, kind: str, call: Call) -> Any:
        """The next handle that `call` yields, blocking or awaited as this one is."""
        return self._family[kind](self, call)

    def _label(self, which: str) -> str:
        return decode(function(f"{self._kind}_{which}")(self._native.pointer))


class Stateful(Handle):
    """A job, episode or sandbox.

    A blocking handle asks for its state whenever an attribute is read. An attribute cannot be
    awaited, so an asyncio handle gives what it saw when it was made, changed or refreshed.
    """

    def __init__(self, parent: Handle, call: Call) -> None:
        super().__init__(parent, call)
        self._first_seen = call.document()

    @functools.cached_property
    def _seen(self) -> Record:
        """Parsed on demand: a trainer that opens thousands of episodes seldom asks."""
        return parse(self._first_seen) or Record()

    def _change(self, name: str, *arguments: object) -> Steps[None]:
        call = yield from Call(f"{self._kind}_{name}", self._native, *arguments)
        self._seen = call.json() or self._seen

    def _fact(self, name: str) -> Any:
        if isinstance(self, Blocking):
            run_blocking(self._change("describe"))
        return self._seen.get(name)

    @operation
    def refresh(self) -> Steps[Record]:
        """Brings the attributes up to date, and returns all that is known."""
        yield from self._change("describe")
        return self._seen

    @property
    def name(self) -> str:
        return self._label("name")

    @property
    def state(self) -> str:
        return str(self._fact("state"))

    def __repr__(self) -> str:
        return f"<dsec.{type(self).__name__} {self.name!r}>"
