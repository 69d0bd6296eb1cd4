import random

import pytest

from perdure.api.errors import InvalidArgument
from perdure.core import filters
from perdure.core.conditions import matches
from tests.search import oracle

PIECES = [
    *"(),'\"`\\=<>-+.;?% \n\0é“٣",
    *("!=", ">=", "1e999", "9e9", "0x1", "1_0", "--", "/*", "$1", "null", "true", "'1d'"),
    *(" AND ", " or ", " NOT ", " IN ", " is ", " BETWEEN ", " starts_with ", " desc"),
    *("Amount", "Note", "StartTime", "ExecutionDuration", " ORDER BY ", " group  by "),
    *("9" * 5000, "'9999-12-31T23:59:59-23:59'"),
]


def parse(text):
    return filters.parse(text, oracle.TYPES | {"my-key.1": oracle.Type.Int}, allow=["ORDER BY"])


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ('customer=="a"and not amount<>1', "Customer = 'a' AND NOT Amount != 1"),
        ("`Customer`\n\t= 'a'  ", "Customer = 'a'"),
        ("`my-key.1` = '7'", "my-key.1 = 7"),
        ("WorkflowID = 'a'", "WorkflowId = 'a'"),
        ("ScheduledById = 'a'", "TemporalScheduledById = 'a'"),
        ("ExecutionStatus = 'TIMED_OUT'", "ExecutionStatus = 'TimedOut'"),
        ("ExecutionStatus IN (1, 'cancelled')", "ExecutionStatus IN ('Running', 'Canceled')"),
        ("Urgent = 'True'", "Urgent = true"),
        ("Due > '2030-01-01'", "Due > '2030-01-01T00:00:00Z'"),
        ("Due > '2030-01-01 01:00+01:00'", "Due > '2030-01-01T00:00:00.000000000Z'"),
        ("ExecutionDuration > '1h 30m'", "ExecutionDuration > 5400000000000"),
        ("ExecutionDuration > '36:00:00'", "ExecutionDuration > '1.5d'"),
        ("ExecutionDuration > '1s500ms'", "ExecutionDuration > '1500000000'"),
        ("Customer IN (“it's”, „b“, \u2018c\\\u2019)", "Customer IN ('it''s', 'b', 'c\\\\')"),
        ("Note = 'Łódź SØREN'", "Note = 'lodz soren'"),
        ("WorkflowVersioningBehavior = auto_upgrade", "WorkflowVersioningBehavior = 'AutoUpgrade'"),
        ("WorkerDeploymentVersion = 'shop.2.0'", "WorkerDeploymentVersion = 'shop:2.0'"),
        ("Due <= '2030-01-01'", "Due < '2030-01-02'"),
        ("Due = '2030-01-01'", "Due BETWEEN '2030-01-01T00:00Z' AND '2030-01-01'"),
        ("Due IN ('2030-01-01', '2030-02-01')", "Due = '2030-01-01' OR Due = '2030-02-01'"),
        ("order  by starttime", "ORDER BY StartTime ASC"),
    ],
)
def test_a_filter_as_people_type_it_means_the_same(typed, clean):
    assert parse(typed) == parse(clean)


def test_and_binds_tighter_than_or_and_not_tighter_still():
    one, two, three = "Amount = 1", "Weight = 2", "Urgent = true"
    assert parse(f"{one} OR NOT {two} AND {three}") == parse(f"{one} OR ((NOT {two}) AND {three})")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Amount = 1 AND Custmer = 'a'", "column 16, .* did you mean Customer"),
        ("Amount = 1\nAND Customer = acme", "line 2, column 16, .* put it in quotes"),
        ("Customer = 'a", "column 12, .* never closed"),
        ("Customer = «a»", "column 12, .* plain ' or \" quotes"),
        ("buildids = 'unversioned'", "column 1, .* does not fill in BuildIds"),
        ("WorkflowVersioningBehavior = 'Pin'", "one of Pinned, AutoUpgrade"),
        ("WorkerDeploymentVersion = 'v2'", "column 27, .* not of the form"),
        ("Due > 1800000000", "column 7, .* counts nanoseconds"),
        ("Amount = 1 AND", "column 15, where it ends: expected .*an attribute's name"),
        ("(Amount = 1", r"column 12, where it ends: expected \)"),
        ("Amount = 1 ANDROID = 2", "column 12, near 'ANDROID = 2'"),
        ("Amount IN ()", "column 12, .* expected a value"),
        ("Amount = 'many'", "column 10, .* not a number"),
        ("Amount = null", "column 10, .* IS NULL"),
        ("Customer LIKE 'a%'", "column 10, .* use STARTS_WITH"),
        ("WHERE Amount = 1", "leave out WHERE"),
        ("Tags > 'a'", "column 1, .* > does not apply to Tags, of type KeywordList"),
        ("Note = '...'", "column 8, .* no word"),
        ("ExecutionStatus = 'Done'", "column 19, .* one of Running, Completed"),
        ("Due > '2030-01-01T10:00'", "column 7, .* no zone"),
        ("Due > '01/02/2030'", "column 7, .* write a time as"),
        ("ORDER BY Tags", "column 10, .* cannot ORDER BY Tags"),
        ("GROUP BY Amount", "column 10, .* does not take GROUP BY"),
        pytest.param("NOT " * 5000 + "Amount = 1", "nested more than 32", id="deep"),
        pytest.param(" OR ".join(["Amount = 1"] * 201), "at most 200 comparisons", id="wide"),
        pytest.param(f"Amount IN ({'1,' * 2000}1)", "at most 2000 values", id="many"),
        pytest.param("(" * 50_001, "the limit is 50000", id="long"),
    ],
)
def test_an_error_says_where_and_why(text, message):
    with pytest.raises(InvalidArgument, match=message):
        parse(text)


def test_any_text_gives_a_filter_or_a_short_error():
    rng, outcomes = random.Random(0), {"parsed": 0, "refused": 0}
    [(_, values), *_] = oracle.random_runs(rng)
    for _ in range(2000):
        text = oracle.random_filter(rng, 1)[0] + oracle.random_order(rng)[0]
        for _ in range(rng.choice([1, 1, 3])):
            start = rng.randrange(len(text) + 1)
            text = text[:start] + rng.choice(PIECES) + text[start + rng.choice([0, 1, 8]) :]
        try:
            filters.names(text)
            matches(parse(text).condition, values)
        except InvalidArgument as error:
            assert str(error).startswith("invalid filter at ") and len(str(error)) < 1000, text
            outcomes["refused"] += 1
        else:
            outcomes["parsed"] += 1
    assert min(outcomes.values()) > 100
