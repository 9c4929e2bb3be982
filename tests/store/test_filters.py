import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.store.helpers import T0
from thinghistory.core.errors import ThingHistoryError
from thinghistory.store import HistoryStore

COMPARISONS = {"EQ": "eq", "NEQ": "ne", "LT": "lt", "LTE": "le", "GT": "gt", "GTE": "ge"}
VALUES = [0, 1, -3, 1.0, 2.5, 0.1 + 0.2, 2**53 + 1, 2**63 - 1, 2**64 - 1, 2**64 - 2, 1e300, True, False]
VALUES += ["", "1", "a", "A", "b", "_", "é", "É", "ß", "SS", "😀", "'; --%", "x" * 127 + "a", "x" * 127 + "b"]
KEYS = ["v", "a.b", 'q"uo\\te', "größe", "$[0]", 'a.q"']


def documents():
    for i, value in enumerate([*VALUES, None, [1], {"b": 1}]):
        yield {"v": value, KEYS[1 + i % 4]: VALUES[i * 7 % len(VALUES)], "a": {"b": value, 'q"': value}}
    yield {}


def find(document, key):
    for part in [key] if key in document else key.split("."):
        if not isinstance(document, dict) or part not in document:
            return ...
        document = document[part]
    return document


def holds(filter, document):
    """What the manual says of filters, in plain Python."""
    if "NOT" in filter:
        return not holds(filter["NOT"], document)
    if "key" not in filter:
        ((word, terms),) = filter.items()
        return (all if word == "AND" else any)(holds(term, document) for term in terms)
    found = find(document, filter["key"])
    for word in filter.keys() - {"key"}:
        pair = [found, filter[word]]
        if len({float if type(each) is int else type(each) for each in pair}) > 1:
            return False
        pair = [each.upper()[:127] if isinstance(each, str) else each for each in pair]
        return getattr(operator, COMPARISONS[word])(*pair)
    return found is not ...


keys = st.sampled_from(KEYS)
tests = st.builds(
    lambda key, word, value: {"key": key, word: value},
    keys,
    st.sampled_from(list(COMPARISONS)),
    st.sampled_from(VALUES),
)
any_filter = st.recursive(
    tests | st.fixed_dictionaries({"key": keys}),
    lambda inner: (
        st.fixed_dictionaries({"NOT": inner})
        | st.dictionaries(st.sampled_from(["AND", "OR"]), st.lists(inner, min_size=1), min_size=1, max_size=1)
    ),
    max_leaves=3,
)


def matching(store, filter):
    return [history.labels[0] for history in store.get_histories(filter)]


def test_sql_agrees_with_the_rules(store):
    stored = list(documents())
    for n, document in enumerate(stored):
        store.log([n], document, subject=document)

    def check(filter, where="SUBJECT"):
        wanted = [n for n, document in enumerate(stored) if holds(filter, document)]
        assert matching(store, {where: filter}) == wanted, filter

    for value in VALUES:
        check({"key": "v", "EQ": value})
        check({"key": "v", "LT": value})
    settings(max_examples=80)(
        given(any_filter, st.sampled_from(["SUBJECT", "EVENTEXISTSWHERE"]))(
            lambda filter, where: check(filter, where)
        )
    )()


def test_top_level_keys(store, clock):
    first = store.log(["Pump", 7, True], {})
    clock.seconds += 1
    store.log(["valve", "7"], {})
    clock.seconds += 1
    store.log(["Pump", 7, True], {})
    for filter, wanted in [
        ({"key": "id", "EQ": first.upper()}, ["Pump"]),
        ({"key": "id", "NEQ": 5}, []),
        ({"key": "id"}, ["Pump", "valve"]),
        ({"key": "labela", "EQ": "PUMP"}, ["Pump"]),
        ({"key": "labelb", "EQ": 7}, ["Pump"]),
        ({"key": "labelb", "NEQ": 8}, ["Pump"]),
        ({"key": "labelc"}, ["Pump"]),
        ({"NOT": {"key": "labelc", "EQ": True}}, ["valve"]),
        ({"key": "created", "GT": T0 * 1000}, ["valve"]),
        ({"key": "lastupdated", "EQ": T0 * 1000 + 2000}, ["Pump"]),
    ]:
        assert matching(store, filter) == wanted, filter
        assert store.count_histories(filter) == len(wanted)


def test_intop_and_intail_count_by_event_time(store):
    for label, steps in {"early": "xaa", "middle": "axa", "late": "aax"}.items():
        for second in (2, 0, 1):
            store.log([label], {"step": steps[second], "none": None}, at=T0 + second)
    found = {"EVENTEXISTSWHERE": {"key": "step", "EQ": "x"}}
    assert matching(store, found | {"INTOP": 1}) == ["early"]
    assert matching(store, found | {"INTOP": 2}) == ["early", "middle"]
    assert matching(store, {"NOT": found | {"INTAIL": 2}}) == ["early"]
    assert len(matching(store, {"EVENTEXISTSWHERE": {"key": "none", "EQ": None}})) == 3


def test_filters_at_the_limits_run(store):
    store.log(["a"], {"a": {"b": 2**64 - 1}})
    deep = leaf = {"key": "a.b", "EQ": 2**64 - 1}
    for level in range(15):
        deep = {"OR" if level % 2 else "AND": [leaf, deep]}
    assert store.count_histories({"EVENTEXISTSWHERE": deep, "INTOP": 1}) == 1
    assert store.count_histories({"OR": [{"key": "labela", "EQ": "a" * n} for n in range(499)]}) == 1


def endless():
    filter = {}
    filter["NOT"] = filter
    return filter


@pytest.mark.parametrize(
    ("filter", "message"),
    [
        ({}, "filter needs exactly one of"),
        ("labela", "filter must be an object"),
        ({"key": "labela", "eq": 1}, "has no field 'eq': did you mean 'EQ'"),
        (
            {"AND": [{"key": "id"}, {"NOT": {"key": "colour"}}]},
            r"filter.AND\[1\].NOT.key must be one of id, ",
        ),
        ({"OR": []}, "filter.OR must be a list of one or more"),
        ({"key": "labela", "GT": 1, "LT": 5}, "both GT and LT"),
        ({"key": "labela", "EQ": [1]}, "filter.EQ must be text, a number or a bool"),
        ({"key": "labela", "EQ": float("nan")}, "finite"),
        ({"SUBJECT": {"key": "a"}, "INTOP": 1}, "INTOP does not go with SUBJECT"),
        ({"EVENTEXISTSWHERE": {"key": "a"}, "INTOP": 0}, "filter.INTOP must be at least 1"),
        ({"SUBJECT": {"SUBJECT": {"key": "a"}}}, "filter.SUBJECT.SUBJECT cannot be used here"),
        ({"OR": [{"key": "id"}] * 501}, "500 terms"),
        (endless(), "levels"),
    ],
)
def test_a_wrong_filter_is_refused_with_its_path(filter, message):
    with HistoryStore() as store, pytest.raises(ThingHistoryError, match=message):
        store.get_histories(filter)
