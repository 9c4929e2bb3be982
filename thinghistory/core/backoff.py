"""Exponential back-off, for everything that tries again after a failure."""

import attrs


@attrs.define
class Backoff:
    """Gives pauses in seconds that double from `first` up to `longest`."""

    first: float
    longest: float
    _last: float = 0

    def next(self) -> float:
        """Returns the pause before the next attempt."""
        self._last = min(2 * self._last or self.first, self.longest)
        return self._last

    def reset(self) -> None:
        """Starts again from the first pause, after a success."""
        self._last = 0
