import numpy as np
import pytest

from thinghistory import HistoryParameters, Recorder
from thinghistory.core.errors import InvalidValueError
from thinghistory.files.plotting import figure
from thinghistory.files.selection import RecorderRange


def drawn(things, notes=None, **parameters):
    with Recorder() as recorder:
        for name, (times, columns) in things.items():
            recorder.thing(name).extend(times, columns)
        return figure(
            RecorderRange(recorder), HistoryParameters(**parameters), ([] if notes is None else notes).append
        )


def test_the_mean_and_its_band_break_at_a_gap():
    picture = drawn(
        {"a": ([0, 30, 60, 300], {"v": [1.0, 3.0, 5.0, 7.0], "s": list("wxyz")})}, sampling_window="1m"
    )
    [axes] = picture.axes
    line, dots = axes.lines
    np.testing.assert_array_equal(line.get_ydata(), [2, 2, 5, 5, np.nan, 7, 7])
    assert list(dots.get_ydata()) == [7]
    assert [set(path.vertices[:, 1]) for path in axes.collections[0].get_paths()] == [{1, 3, 5}, {7}]
    assert picture.get_suptitle() == "a: mean per 1m, with minimum to maximum"


def test_consumption_is_drawn_when_asked_for():
    picture = drawn(
        {"a": ([0, 30, 60], {"kWh": [100, 101, 104]})}, sampling_window="1m", compute=["increase"]
    )
    assert list(picture.axes[0].lines[0].get_ydata()) == [1, 1, 3, 3]


def test_things_beyond_the_limit_are_noted():
    notes = []
    picture = drawn({f"t{n:02}": ([0], {"v": [n]}) for n in range(12)}, notes)
    assert len(picture.legends[0].get_texts()) == 10
    assert notes == ["the plot shows the first 10 of 12 things"]


def test_text_alone_cannot_be_drawn():
    with pytest.raises(InvalidValueError, match="no numbers to draw"):
        drawn({"a": ([0], {"s": ["on"]})})
