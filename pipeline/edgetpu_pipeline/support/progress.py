"""How stages report progress. They never print: whoever runs them decides what is shown."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Step:
    """What is being done now and, where it can be counted, how far it has come."""

    activity: str
    done: int = 0
    total: int | None = None
    is_warning: bool = False  # It should stay in sight when the next step comes.


Listener = Callable[[Step], None]
_listener: ContextVar[Listener | None] = ContextVar("progress_listener", default=None)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send the steps of everything inside the block to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def announce(activity: str, done: int = 0, total: int | None = None) -> None:
    if listener := _listener.get():
        listener(Step(activity, done, total))


def warn(message: str) -> None:
    """Show a warning at once, because the user may want to stop before the summary."""
    if listener := _listener.get():
        listener(Step(message, is_warning=True))


def track(items: Iterable[T], activity: str, total: int) -> Iterator[T]:
    """Yield `items`, announcing each one."""
    announce(activity, 0, total)
    for done, item in enumerate(items, start=1):
        yield item
        announce(activity, done, total)
