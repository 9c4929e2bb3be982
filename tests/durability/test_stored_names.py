"""The tags and names in users' files never change, whatever Python calls their classes and fields."""

import attrs

from thinghistory.core.aggregates import AGGREGATES
from thinghistory.disk.encoding.schema import FORMS
from thinghistory.forwarding.sending.progress import PROGRESS, Progress
from thinghistory.store.replication import _POSITION, Position

FORMAT_2 = """
Block: bits edges kinds order packed series things time
Close: deliveries entries feed keys now wall
Define: layouts series things
DeleteThing: thing
Describe: fields properties things
Entries: cells rows
Extend: blocks now wall
Parcel: count first known offset source
Positions: cleared handed now token
Records: data first_order now position recovered wall
Register: backlog entries feed first_sequence id now parameters seed things token
Remember: key now
Reopen: away now skipped wall
SavedCatalog: layouts live_things property_names series slots thing_names
Stowed: length name offset
Unregister: token
Table: bits count kind order packed series start time
Table: bits kind order packed series time
Table: bits kind order packed series time top
Table: bits kind packed series
Table: deadline end first_order flags start thing
Table: end flags size start thing
Table: end high low page samples start thing
Table: end start
Table: end start thing
Table: first last
Table: kind series
Table: live name thing
Table: offset thing width
Table: order thing
Table: closed last series
Table: deadline offset shown thing
None:
None: batches checksum consumer_id cuts done error failures probe probe_accepted sent
None: carry cells delivered floors foreign owed timers
None: clocks coming over
None: catalog current descriptions numbers registry
None: feeds next_feed registrations
None: lanes seen settled step
None: last pending
None: op ring
totals: huge max min n others sum
totals: huge_squares squares
totals: first first_order first_time
totals: area held hold_basis
totals: bulk_rise meter_basis rise
totals: change_count change_gaps change_rises change_times changes changes_via_zero known_from passed \
plain_from reading_time
totals: east north
totals: stays stays_basis stays_known
totals: starts starts_basis starts_known
totals: state state_time state_unknown
"""
TOTALS = {kind for each in AGGREGATES for kind in (each.totals, getattr(each, "carry", each.totals))}


def test_the_names_of_format_2_stay():
    declared = [(form.tag, form.names) for form in (*FORMS.values(), PROGRESS, _POSITION)]
    declared += [("totals", kind.STORED_AS) for kind in TOTALS]
    lines = {" ".join([f"{tag}:", *sorted(names.values())]) for tag, names in declared}
    assert lines == set(FORMAT_2.strip().split("\n"))


def test_every_field_is_stored():
    by_their_form = {"totals", "states", "form", "results"}  # each becomes other columns
    declared = {kind: form.names for kind, form in FORMS.items()} | {kind: kind.STORED_AS for kind in TOTALS}
    for kind, names in (declared | {Progress: PROGRESS.names, Position: _POSITION.names}).items():
        assert (kind, names.keys()) == (kind, attrs.fields_dict(kind).keys() - by_their_form)
