"""Prefetches an iterator's next item on a thread. That pays since Polars and numpy release the GIL."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetched[Item](items: Iterable[Item]) -> Iterator[Item]:
    """Yields the same items, computing each next one on a thread. No item may be `None`."""
    iterator = iter(items)
    with ThreadPoolExecutor(1, "thinghistory-read") as thread:
        coming = thread.submit(next, iterator, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, iterator, None)
            yield item
