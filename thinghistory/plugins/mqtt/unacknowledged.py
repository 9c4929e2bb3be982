"""Batches acknowledgements, so that messages share a sync and the broker seldom has to wait.

A broker sends only so many unacknowledged messages, and does not say how many. One that has reached its
limit looks like one that has nothing to send. So when a wait runs out, the number of messages that came is
assumed to be the limit for the next ten seconds.
"""

import attrs

LONGEST_WAIT = 1.0  # seconds, as between the recorder's own syncs
USUAL_LIMIT = 20  # Mosquitto's
MOST_HELD = 1000
_GUESS_LASTS = 10.0  # seconds


@attrs.define
class Unacknowledged:
    """For one connection. Times are monotonic seconds."""

    ids: list[int] = attrs.Factory(list)
    _deadline: float = 0
    _guess: int = USUAL_LIMIT
    _guess_until: float = 0

    def add(self, id: int, now: float) -> None:
        if not self.ids:
            self._deadline = now + LONGEST_WAIT
        self.ids.append(id)

    def may_block(self, now: float) -> bool:
        """Returns whether the broker may be waiting for them."""
        return len(self.ids) >= (self._guess if now < self._guess_until else USUAL_LIMIT)

    def release(self, now: float, *, quiet: bool) -> list[int]:
        """Returns the ids to acknowledge now: all or none. `quiet` means that no message is waiting."""
        if self.ids and now >= self._deadline:
            self._guess, self._guess_until = min(len(self.ids), USUAL_LIMIT), now + _GUESS_LASTS
        elif len(self.ids) < MOST_HELD and not (quiet and self.may_block(now)):
            return []
        ids, self.ids = self.ids, []
        return ids
