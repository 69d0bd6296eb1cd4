"""Wording, forms and geometry."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from perdure.api.contracts import Argument
from perdure.api.errors import InvalidArgument
from perdure.operator.reports.metrics import Point, Series
from perdure.server.console import arguments, charts, wording
from perdure.server.console.routing import Visit

NOON = datetime(2027, 1, 4, 12, tzinfo=UTC)


def test_spans_never_round_to_a_wrong_unit():
    spans = [0, 0.26, 999.4, 999.6, 2400, 59_700, 3_599_900, 90_061_000, None]
    assert [wording.span(each) for each in spans] == [
        *("0 ms", "0.3 ms", "999 ms", "1 s", "2.4 s", "1 min", "1 h", "1 d 1 h", wording.NOTHING)
    ]


@pytest.mark.parametrize(
    ("typed", "number"),
    [("", None), (" 0 ", 0), ("1,200", 1200), ("1\N{NO-BREAK SPACE}200 000", 1_200_000)]
    + [(text, "refused") for text in ("1,5", "1.200", "-1", "1e3", "²", "9" * 5000, ",")],
)
def test_numbers_are_read_as_typed_or_refused(typed, number):
    visit = Visit(None, "POST", "default", "default", {"limit": typed}, "", NOON)
    if number == "refused":
        with pytest.raises(InvalidArgument, match="limit must be a whole number"):
            visit.number("limit")
    else:
        assert visit.number("limit") == number


def test_arguments_keep_their_types_and_their_places():
    assert arguments.read({"text0": "17", "json1": "17", "json2": ""}, 1) == ["17", 17]
    assert arguments.read({"text0": ""}, 1) == [""]
    assert arguments.read({"input": '"a",\r\n{"b": [1]}'}, 0) == ["a", {"b": [1]}]
    assert arguments.read({"input": " "}, 0) == []
    with pytest.raises(InvalidArgument, match="left out only"):
        arguments.read({"text0": "", "json1": "2"}, 0)
    for wrong in ("“curly”", "NaN", "1], [2", "[" * 100_000):
        with pytest.raises(InvalidArgument, match="not JSON"):
            arguments.read({"input": wrong}, 0)


def test_any_schema_gives_a_field():
    tree = {"properties": {"name": {"type": "string"}, "parent": {"$ref": "#/$defs/Tree"}}}
    field = arguments.field_for(
        Argument("a", True, {"$ref": "#/$defs/Tree", "$defs": {"Tree": tree}}), 0
    )
    assert '"name": ""' in field.example
    for odd in (
        {},
        {"type": ["string", "null"]},
        {"$defs": 3, "enum": 3},
        {"properties": {"a": 1}},
    ):
        assert arguments.field_for(Argument("a", True, odd), 2).name == "json2"


def test_ruler_keeps_order_and_leaves_room_for_short_steps():
    chance = random.Random(7)
    for _ in range(100):
        moments = [NOON + timedelta(seconds=10 ** chance.uniform(-3, 7)) for _ in range(8)]
        ruler = charts.Ruler(moments)
        places = [float(ruler.at(each).rstrip("%")) for each in sorted(moments)]
        assert places == sorted(places)
        assert (places[0], places[-1]) == (0, 100)
    ruler = charts.Ruler([NOON, NOON + timedelta(seconds=2), NOON + timedelta(days=3)])
    assert (ruler.at(NOON + timedelta(seconds=2)), ruler.is_to_scale) == ("50.0%", False)
    assert charts.Ruler([NOON, NOON + timedelta(days=3)]).is_to_scale
    assert charts.Ruler([NOON]).at(NOON) == "0.0%"


def test_chart_weighs_its_average_and_draws_no_wait_as_a_gap():
    steps = [(9, 10.0), (0, None), (1, 110.0)]
    points = [Point(NOON, 0, tasks, 0, 0, 0, 0, wait, wait, 0) for tasks, wait in steps]
    mean, most = charts.delays(Series("hour", 60, None, points))[1].traces
    assert (mean.figure, most.figure) == ("20 ms", "110 ms")
    assert mean.line.count("M") == 2


def test_huge_and_deep_payloads_are_cut_short():
    deep = []
    for _ in range(100_000):
        deep = [deep]
    assert "too deeply" in wording.pretty(deep)
    assert wording.pretty([0] * 1_000_000).endswith("and 1,980,001 more characters")
    assert wording.pretty({"ž": [1]}) == '{\n  "ž": [\n    1\n  ]\n}'
