"""What a value keeps when it becomes JSON data."""

import collections
import logging
import sqlite3
import types
from contextlib import closing
from decimal import Decimal

import pydantic
import pytest
import sqlalchemy
import sqlalchemy.orm

from agent_core.extend import to_json_value
from agent_core.schema.round_trips import kinds_in, with_kinds

JOINED = "SELECT 1 AS id, 'Kim' AS name, 2 AS id"


class Customer:
    def __init__(self, name):
        self.name, self.orders, self._password = name, [], "hidden"


class Order:
    __slots__ = ("customer", "total", "unset")

    def __init__(self, customer, total):
        self.customer, self.total = customer, total
        customer.orders.append(self)


def test_a_plain_object_gives_its_public_fields_and_its_cycles_end():
    kim = Customer("Kim")
    Order(kim, 5)
    expected = {"name": "Kim", "orders": [{"customer": "<the Customer above>", "total": 5}]}
    assert to_json_value([kim, kim]) == [expected, expected]


def test_an_object_that_is_only_shared_is_given_each_time():
    home = types.SimpleNamespace(town="Brest")
    assert to_json_value(types.SimpleNamespace(a=home, b=home)) == {"a": {"town": "Brest"}, "b": {"town": "Brest"}}


def test_a_dense_graph_is_written_once():
    people = [Customer(str(n)) for n in range(30)]
    for person in people:
        person.orders = people
    assert str(to_json_value(people[0])).count("'name'") == 30


def test_an_object_with_a_text_of_its_own_keeps_it():
    logger = logging.getLogger("shop")
    values = [pydantic.SecretStr("key"), pydantic.HttpUrl("https://example.com/a"), logger]
    assert to_json_value(values) == ["**********", "https://example.com/a", str(logger)]


def test_database_rows_keep_their_column_names():
    expected = [{"id": 1, "name": "Kim", "id (2)": 2}]
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        assert to_json_value(connection.execute(JOINED).fetchall()) == expected
    engine = sqlalchemy.create_engine("sqlite://")
    with engine.connect() as connection:
        assert to_json_value(connection.execute(sqlalchemy.text(JOINED)).all()) == expected
    engine.dispose()
    assert to_json_value(collections.namedtuple("Row", "id name")(1, "Kim")) == {"id": 1, "name": "Kim"}


def test_keys_that_are_written_alike_are_both_kept():
    assert to_json_value({1: "a", "1": "b"}) == {"1": "a", "1 (2)": "b"}


def test_a_table_keeps_every_row():
    pandas = pytest.importorskip("pandas")
    month = pandas.DataFrame({"euros": [11, 22]})
    assert to_json_value(month) == {"euros": {"0": 11, "1": 22}}
    both = pandas.concat([month, month * 2])
    assert to_json_value(both) == {"index": [0, 1, 0, 1], "columns": ["euros"], "data": [[11], [22], [22], [44]]}
    assert list(to_json_value(both["euros"]).values()) == [11, 22, 22, 44]


def test_a_pydantic_dataclass_keeps_its_excluded_fields_back():
    @pydantic.dataclasses.dataclass
    class Account:
        name: str = pydantic.Field(serialization_alias="userName")
        token: str = pydantic.Field(exclude=True)

    assert to_json_value(Account("Kim", "hidden")) == {"userName": "Kim"}


def test_a_committed_orm_instance_gives_its_columns_or_says_that_it_cannot():
    class User(sqlalchemy.orm.declarative_base()):
        __tablename__ = "users"
        id = sqlalchemy.Column(sqlalchemy.Integer, primary_key=True)
        name = sqlalchemy.Column(sqlalchemy.String)

    engine = sqlalchemy.create_engine("sqlite://")
    User.metadata.create_all(engine)
    with sqlalchemy.orm.Session(engine) as session:
        session.add(user := User(name="Kim"))
        session.commit()
        assert to_json_value(user) == {"id": 1, "name": "Kim"}
        session.commit()
    assert to_json_value(user) == {"id": "<not loaded>", "name": "<not loaded>"}
    engine.dispose()


def test_a_databases_password_and_workings_stay_out_of_a_result():
    holder = types.SimpleNamespace(url=sqlalchemy.make_url("postgresql://kim:hidden@127.0.0.1/shop"))
    assert to_json_value(holder) == {"url": "postgresql://kim:***@127.0.0.1/shop"}
    engine = sqlalchemy.create_engine("sqlite://")
    with engine.connect() as connection:
        result = connection.execute(sqlalchemy.text(JOINED))
        assert to_json_value(result) == str(result)
    engine.dispose()


def test_amounts_are_found_under_any_key_and_a_list_that_was_changed_is_left():
    value = {2026: [Decimal("7.50"), "7.50"]}
    data = to_json_value(value)
    assert with_kinds(data, kinds_in(value, data)) == {"2026": value[2026]}
    assert kinds_in([Decimal(1), Decimal(2)], ["2"]) is None
