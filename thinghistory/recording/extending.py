"""Implements `extend`, for a recorder and for a thing."""

from collections.abc import Sequence

from thinghistory.core import checks, ops
from thinghistory.core.catalog import Draft
from thinghistory.core.ingest.extend import pending_blocks
from thinghistory.core.ingest.rows import Rows
from thinghistory.recording.engines.engine import Engine
from thinghistory.recording.engines.writable import writable


def extend(engine: Engine, tables: Sequence[Rows], once: str | None = None) -> bool:
    """Records the tables in one transaction. If the key `once` has been used, it only returns False."""
    pending = pending_blocks(tables)
    key = None if once is None else checks.name(once, "once")
    with writable(engine).write() as (state, commit):
        now, draft = engine.now(), Draft(state.catalog)
        if key and state.idempotency_keys.has(key, now):
            return False
        blocks = [each.block(draft, state.next_order) for each in pending]
        transaction: list[ops.LoggedOp] = [draft.new] if draft.new else []
        transaction += [ops.Extend(blocks, now, engine.clock.time_ns())] if blocks else []
        transaction += [ops.Remember(key, now)] if key else []
        if transaction:
            commit(*transaction)
    return True
