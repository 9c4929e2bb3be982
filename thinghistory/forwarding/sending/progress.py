"""A lane's position. It is saved before each request, so that the same batch is sent after a kill."""

from bisect import bisect_right

import attrs

from thinghistory.disk.encoding.form import Form


@attrs.define
class Progress:
    """Positions are sequence numbers of the registration `consumer_id`.

    A batch in hand is sent in pieces, which end at the `cuts`; it has one cut until it is refused.
    The *probe* is a later message that is sent out of turn, to learn whether the listener accepts anything.
    Its answer may have been lost, so it stays a piece of its own.
    """

    consumer_id: str = ""
    checksum: int = 0  # of the batch in hand
    done: int = 0  # accepted or set aside up to here
    cuts: list[int] = attrs.Factory(list)
    probe: int = 0
    probe_accepted: bool = False
    sent: int = 0
    batches: int = 0
    failures: int = 0
    error: str | None = None

    def restart(self, consumer_id: str) -> None:
        """Forgets all positions, as when another registration has taken the token."""
        self.consumer_id, self.done, self.cuts = consumer_id, 0, []
        self.probe, self.probe_accepted = 0, False

    def begin(self, first: int, last: int, checksum: int) -> None:
        self.done, self.cuts, self.checksum = first - 1, [last], checksum

    def cut(self, after: int) -> None:
        self.cuts = sorted({*self.cuts, after})

    def advance(self, through: int) -> None:
        """Marks the messages up to `through` as done. The last cut stays, as the batch's end."""
        self.done, self.error = through, None
        self.cuts = self.cuts[min(bisect_right(self.cuts, through), len(self.cuts) - 1) :]
        if self.probe <= through:
            self.probe, self.probe_accepted = 0, False

    def piece_end(self, first: int) -> int:
        """Returns where the piece that starts at `first` ends."""
        around_probe = [self.probe - 1, self.probe] if self.probe else []
        return min(end for end in (*self.cuts, *around_probe) if end >= first)


# fmt: off
PROGRESS = Form(None, Progress, consumer_id="consumer_id", checksum="checksum", done="done", cuts="cuts",
                probe="probe", probe_accepted="probe_accepted", sent="sent", batches="batches",
                failures="failures", error="error")
# fmt: on
