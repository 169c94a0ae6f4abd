"""Look-ups whose keys repeat: `keep` and `as_of`, in a build and in the encoder."""

import pandas as pd
import pytest

import shardmill
from shardmill import ConfigError, DataError
from tests.support import invoke

PRICES = "item,since,price\na,2026-01-05,2\na,2026-01-01,1\nb,2026-01-03 12:00,7\n"
FEATURES = {"ts": "timestamp", "price": {"type": "float32", "column": "prices.price", "default": 0}}


def build(project, prices=PRICES, checks=None, **lookup):
    project.write("data.csv", "ts,item\n2026-01-04,a\n2026-01-05,a\n2026-01-03,b\n2026-01-04,b\n2026-01-09,c\n")
    project.write("prices.csv", prices)
    lookups = {"prices": {"format": "csv", "paths": "prices.csv", "key": "item"} | lookup}
    return project.build(FEATURES, time="ts", lookups=lookups, checks=checks)


@pytest.mark.parametrize(
    ("lookup", "prices"),
    [({"as_of": "since"}, [1, 2, 0, 7, 0]), ({"keep": "first"}, [2, 2, 7, 7, 0]), ({"keep": "last"}, [1, 1, 7, 7, 0])],
)
def test_a_row_finds_its_match(project, lookup, prices):
    assert build(project, **lookup).column("price") == prices
    rows = pd.read_csv(project.folder / "data.csv")
    assert shardmill.encoder(project.output, features=["price"]).batch(rows)["price"].tolist() == prices
    assert f"{sum(map(bool, prices)) * 20}%" in invoke("inspect", project.output).replace(".0%", "%")


def test_a_tie_needs_keep_and_a_bad_time_is_named(project):
    tied = PRICES + "a,2026-01-05,3\n"
    with pytest.raises(DataError, match="`keep`"):
        build(project, tied, as_of="since")
    with pytest.raises(DataError, match=r"row 4 .*'soon'"):
        build(project, PRICES + "a,soon,3\n", as_of="since")
    assert [build(project, tied, as_of="since", keep=keep).column("price")[1] for keep in ("first", "last")] == [2, 3]


def test_too_few_matches_stop_the_build(project):
    with pytest.raises(shardmill.ShardmillError, match=r"(?s)prices.*60"):
        build(project, checks={"min_matched": {"prices": "70%"}}, as_of="since")


def test_a_server_can_bring_a_newer_table(project):
    build(project, as_of="since")
    path, row = project.write("today.csv", PRICES + "c,2026-01-08,9\n"), {"ts": "2026-01-09", "item": "c"}
    for table in (
        path,
        pd.read_csv(path),
        pd.read_csv(path).assign(since=lambda f: pd.to_datetime(f["since"], format="ISO8601")),
    ):
        assert shardmill.encoder(project.output, lookups={"prices": table})(row)["price"] == 9
    with pytest.raises(ConfigError, match="'prices'"):
        shardmill.encoder(project.output, lookups={"price": path})
    with pytest.raises(DataError, match="no column 'price'"):
        shardmill.encoder(project.output, lookups={"prices": pd.read_csv(path).drop(columns="price")})
    with pytest.raises(ConfigError, match="price"):
        shardmill.encoder(project.output, lookups={"prices": project.write("bad.csv", "item,since\na,2026-01-01\n")})
