import enum
import random
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID

import pydantic
import pytest
from temporalio.api.common.v1 import Payloads
from temporalio.converter import DataConverter

import perdure
from perdure.sdk.payloads import converter_for


class Colour(enum.Enum):
    RED = "red"


class Card(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True)
    kind: Literal["card"] = "card"
    expires: date = pydantic.Field(alias="expiresOn")


class Cash(pydantic.BaseModel):
    kind: Literal["cash"] = "cash"
    amount: Decimal


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


class Renamed(pydantic.BaseModel):
    cents: int = pydantic.Field(0, serialization_alias="amount")


@dataclass
class Order:
    id: UUID
    placed: datetime
    total: Decimal
    scan: bytes
    lines: dict[int, list[Colour]]
    card: Card | None = None


type Payment = Card | Cash
type Bundle[T] = Payment | list[Bundle[T]] | T
type Scan = bytes

CARD = Card(expiresOn=date(2031, 5, 1))
ORDER = Order(
    UUID(int=7),
    datetime(2030, 1, 2, 3, 4, 5, 6, UTC),
    Decimal("0.10"),
    b"\x00\xff",
    {1: [Colour.RED]},
    CARD,
)


def written(annotation, value):
    converter_for(annotation).write(value, payloads := Payloads(), "the value")
    return payloads


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Order, ORDER),
        (Card, CARD),
        (list[Card | Cash], [CARD, Cash(amount=Decimal("1.50"))]),
        (Payment, CARD),
        (Bundle[int], [CARD, [7]]),
        (Scan, b"\x00\xff"),
        (bytes, b"\x00\xff"),
        (bytes | None, b""),
        (bytes | None, None),
        (Any, b"raw"),
        (datetime, datetime(2030, 1, 1)),
        (timedelta, timedelta(days=3, microseconds=1)),
        (Decimal, Decimal("12345678901234567890.1230")),
        (tuple[int, str], (1, "a")),
        (set[UUID], {UUID(int=1)}),
        (int, 2**80),
        (str, "nul \0 and 🧨"),
        (None, None),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_value_comes_back_as_it_went(annotation, value):
    read = converter_for(annotation).read(written(annotation, value), "the value")
    assert (read, type(read), repr(read)) == (value, type(value), repr(value))


@pytest.mark.parametrize("value", [None, b"\x00\xff", "text", 1.5, {"a": [1, None]}])
def test_temporals_converter_reads_and_writes_the_same(value):
    theirs = DataConverter.default.payload_converter
    assert theirs.from_payloads(written(Any, value).payloads) == [value]
    assert converter_for(Any).read(Payloads(payloads=theirs.to_payloads([value])), "") == value


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, None),
        (str, b"bytes"),
        (bytes, "dGV4dA=="),
        (float, float("nan")),
        (float | None, float("inf")),
        (dict[str, Any], {"scores": [float("nan")]}),
        (Any, object()),
        (str, "\ud800"),
        (Card, {"expiresOn": "soon"}),
        (Card | Cash, "neither"),
        (Login, Login(password="would come back as stars")),
        (Login | Cash, Login(password="would come back as stars")),
        (list[Renamed], [Renamed(cents=5)]),
    ],
    ids=range(13),
)
def test_a_value_that_would_not_come_back_is_refused(annotation, value):
    with pytest.raises(perdure.ConversionError, match="the value cannot be stored"):
        written(annotation, value)


def test_an_alias_of_something_undefined_is_a_mistake_of_definition():
    type Ghosts = list[Ghost]  # noqa: F821
    with pytest.raises(perdure.DefinitionError, match=r"Ghosts cannot be read .* 'Ghost'"):
        converter_for(Ghosts)


async def test_rich_values_pass_through_a_workflow_and_an_activity(app):
    @perdure.activity
    def stamp(order: Order, scan: bytes) -> Order:
        assert order == ORDER
        order.scan = scan
        return order

    @perdure.workflow
    async def process(order: Order) -> tuple[Order, Decimal]:
        return await stamp(order, b"\xfe"), order.total * 3

    await app.work(process, stamp)
    order, total = await app.run(process, ORDER)
    assert (order.scan, order.card, total) == (b"\xfe", CARD, Decimal("0.30"))


class Approved(pydantic.BaseModel):
    reference: str


class Declined(pydantic.BaseModel):
    reference: str


class Verdicts(pydantic.BaseModel):
    by_card: dict[str, Approved | Declined]


@pytest.mark.parametrize(
    ("annotation", "wrap"),
    [
        (Approved | Declined, lambda verdict: verdict),
        (list[Approved | Declined], lambda verdict: [verdict]),
        (Verdicts, lambda verdict: Verdicts(by_card={"visa": verdict})),
    ],
)
def test_a_member_of_a_union_never_comes_back_as_another(annotation, wrap):
    converter, stored = converter_for(annotation), Payloads()
    converter.write(wrap(Approved(reference="1")), stored, "it")
    assert converter.read(stored, "it") == wrap(Approved(reference="1"))
    with pytest.raises(perdure.ConversionError, match="Declined would come back as Approved"):
        converter.write(wrap(Declined(reference="1")), Payloads(), "it")


@dataclass
class Invoice:
    total: int
    has_shipping: bool

    def __post_init__(self):
        self.total = abs(self.total) + 5 * self.has_shipping


@dataclass
class GiftInvoice(Invoice):
    greeting: str = ""


def test_a_dataclass_may_settle_its_fields_but_not_change_them_at_every_reading():
    converter, stored = converter_for(list[Invoice]), Payloads()
    converter.write([GiftInvoice(-10, False)], stored, "it")
    assert converter.read(stored, "it") == [Invoice(10, False)]
    with pytest.raises(perdure.ConversionError, match=r"Invoice\.__post_init__ alters a field"):
        converter.write([Invoice(10, True)], Payloads(), "it")


class Refund(Approved):
    pass


@dataclass
class Stamped:
    status: str = field(init=False)

    def __post_init__(self):
        self.status = "new"


@dataclass(eq=False)
class Basket:
    skus: set[int]

    def __post_init__(self):
        self.skus = set(self.skus)


class Tagged(pydantic.BaseModel):
    tags: set[int]
    note: str = pydantic.Field("", exclude=True)


def test_neither_a_subclass_in_its_union_nor_a_field_that_is_reset_gets_through():
    paid = Stamped()
    paid.status = "paid"
    for annotation, value in ((Approved | Refund, Refund(reference="1")), (Stamped, paid)):
        with pytest.raises(perdure.ConversionError, match="would come back"):
            written(annotation, value)


def test_the_order_of_a_set_is_no_change():
    chance = random.Random(1)
    for _ in range(200):
        numbers = set(chance.sample(range(1000), 10))
        assert converter_for(Basket).read(written(Basket, Basket(numbers)), "").skus == numbers
        tagged = Tagged(tags=numbers, note="not stored")
        assert converter_for(Tagged).read(written(Tagged, tagged), "").tags == numbers


class Page[T](pydantic.BaseModel):
    items: list[T]


@dataclass
class Price:
    amount: Decimal
    tags: list[int] = field(default_factory=list)

    def __post_init__(self):
        assert self.amount > 0
        self.tags = list(set(self.tags))


@pytest.mark.parametrize(
    ("annotation", "value", "read"),
    [
        (Page[Approved], Page(items=[{"reference": "1"}]), "Page[Approved]"),
        (tuple[Approved, Refund], (Refund(reference="1"), Refund(reference="2")), "tuple"),
        (Price, Price(19.99, [23, 7, 15]), "Price"),
    ],
)
def test_a_value_may_come_back_in_its_annotated_form(annotation, value, read):
    assert type(converter_for(annotation).read(written(annotation, value), "")).__name__ == read


def test_a_change_that_only_moves_digits_is_a_change():
    class Charge(pydantic.BaseModel):
        cents: Annotated[int, pydantic.AfterValidator(lambda cents: cents + 900)]

    with pytest.raises(perdure.ConversionError, match="would come back changed"):
        written(Charge, Charge(cents=390))
