"""Reads a playback's events from the recorder's store, and from each mirror's own store.

Other recorders may share such a store, so only this one's mirrored histories are read there.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import attrs
from sqlalchemy import Select, select

from thinghistory.recording.recorder import Recorder
from thinghistory.store import HistoryStore, documents, schema
from thinghistory.store.databases.urls import parse_url
from thinghistory.store.playback import Ledger, Selection
from thinghistory.store.schema import events, histories


@attrs.frozen
class ArchivePage:
    """`receipts` lists its events for each store, by the name of the note that is to hold the list."""

    messages: list[bytes]
    receipts: dict[str, dict[str, Any]]


@attrs.define(eq=False)
class _Shelf:
    """The chosen events of one store."""

    store: HistoryStore
    id: str
    selection: Selection
    note: str
    ledger: Ledger | None = None

    def receipt(self, ids: list[int]) -> dict[str, Any]:
        return {"store": self.id, "events": ids}


class _Event(NamedTuple):
    order: tuple[int, int]  # priority and time
    shelf: _Shelf
    id: int
    message: bytes
    ends_page: bool


class _Mirrored(Selection):
    def __init__(self, store: HistoryStore, tokens: list[str], start: int | None, end: int | None) -> None:
        super().__init__(store, None, start, end)
        stored = [*map(documents.storable, tokens)]
        self._own = histories.c.consumer.in_(stored) & (histories.c.node == store.node)

    def query(self, *columns: Any, ledger: Ledger | None = None) -> Select[Any]:
        return super().query(*columns, ledger=ledger).where(self._own)


class Archive:
    """The complete events with one of those `labela`, in `[start, end)`, until it is closed."""

    def __init__(
        self, recorder: Recorder, containers: Sequence[str] | None, start: int | None, end: int | None
    ) -> None:
        own = recorder.store
        self._shelves = [_Shelf(own, own_id := _id_of(own), Selection(own, containers, start, end), "played")]
        stores, tokens = dict[str, HistoryStore](), defaultdict[str, list[str]](list)
        with ExitStack() as stack:
            for token, url in _mirrors_elsewhere(recorder, containers):
                store = stack.enter_context(HistoryStore(url, node=recorder.node, now_ns=own.now_ns))
                if (id := _id_of(store)) != own_id:  # one store may have several URLs
                    stores[id] = store
                    tokens[id].append(token)
            for id, store in stores.items():
                self._shelves.append(
                    _Shelf(store, id, _Mirrored(store, tokens[id], start, end), f"played {id}")
                )
            self.close = stack.pop_all().close

    def play_to(self, target: str) -> None:
        """Leaves out what that target has had. `mark` and `forget` are about it."""
        for shelf in self._shelves:
            shelf.ledger = Ledger(shelf.store, target)

    def mark(self, notes: Mapping[str, Any]) -> list[str]:
        """Marks as played what the receipts among these notes list, and returns their names."""
        found = [shelf for shelf in self._shelves if notes.get(shelf.note)]
        for shelf in found:
            if shelf.ledger and notes[shelf.note]["store"] == shelf.id:
                shelf.ledger.mark(notes[shelf.note]["events"])
        return [shelf.note for shelf in found]

    def forget(self, *, chosen_too: bool) -> None:
        """Unmarks the events that were revised or removed."""
        for shelf in self._shelves:
            if shelf.ledger:
                shelf.ledger.forget(shelf.selection if chosen_too else None)

    def count(self) -> int:
        return sum(shelf.selection.count(shelf.ledger) for shelf in self._shelves)

    def pages(self) -> Iterator[ArchivePage]:
        """Yields the events in pages, by priority and then time."""
        own, *others = self._shelves
        if others:
            return _merged(self._shelves)
        pages = own.selection.pages(own.ledger)
        return (ArchivePage(page.messages, {own.note: own.receipt(page.ids)}) for page in pages)


def _mirrors_elsewhere(recorder: Recorder, containers: Sequence[str] | None) -> Iterator[tuple[str, str]]:
    """Yields each mirror's token and URL. Those not in `containers` are skipped: they may be down."""
    for consumer in recorder.consumers():
        store_options = consumer.parameters.history_store_parameters
        chosen = containers is None or consumer.token in containers
        if (
            chosen
            and store_options
            and store_options.url
            and parse_url(store_options.url) != recorder.store.database.url
        ):
            yield consumer.token, store_options.url


def _id_of(store: HistoryStore) -> str:
    with store.database.read() as connection:
        return str(connection.execute(select(schema.store.c.id)).scalar_one())


def _merged(shelves: list[_Shelf]) -> Iterator[ArchivePage]:
    """Merges the stores' events into pages.

    A page ends where one of the stores' pages does, and so holds no more than one of each.
    """
    page = ArchivePage([], {})
    for event in heapq.merge(*map(_events, shelves), key=lambda event: event.order):
        page.messages.append(event.message)
        page.receipts.setdefault(event.shelf.note, event.shelf.receipt([]))["events"].append(event.id)
        if event.ends_page:
            yield page
            page = ArchivePage([], {})


def _events(shelf: _Shelf) -> Iterator[_Event]:
    """Yields a store's events, without those that were revised or removed since their page was read."""
    places = select(events.c.id, events.c.priority, events.c.time_ns)
    for page in shelf.selection.pages(shelf.ledger):
        with shelf.store.database.read() as connection:
            rows = connection.execute(places.where(events.c.id.in_(page.ids)))
            orders = {id: (priority, time) for id, priority, time in rows}
        kept = [(id, message) for id, message in zip(page.ids, page.messages, strict=True) if id in orders]
        for number, (id, message) in enumerate(kept, 1):
            yield _Event(orders[id], shelf, id, message, number == len(kept))
