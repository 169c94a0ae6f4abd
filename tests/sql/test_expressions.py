"""A mistake in an expression, or in a rule that chooses rows, is found when the config is loaded."""

import subprocess
import sys

import pytest

from shardmill import ConfigError
from shardmill.spec.loading import load_config

FEATURES = {
    "n": "int64",
    "ts": "timestamp",
    "user.name": "string",
    "ids": {"type": "int64", "shape": [None]},
    "photo": "image",
    "pet": {"type": "label", "classes": ["cat", "dog"]},
}
TWO_SPLITS = {"splits": {"train": 0.5, "test": 0.5}}
ITEMS = {"lookups": {"items": {"format": "csv", "paths": "items.csv", "key": "n"}}}


def load(features=None, **keys):
    return load_config(
        {"sources": {"format": "csv", "paths": "absent"}, "features": FEATURES | (features or {})} | keys
    )


@pytest.mark.parametrize(
    "condition",
    [
        "N > 1 and ts >= _date - INTERVAL 1 DAY",
        "_split = 'train' or _draw < 0.1 -- a tenth",
        """ "user.name".lower() like 'a%' """,
        "len(list_filter(ids, lambda id: id > n)) > 0",
        "year(ts) = 2024 and age(ts, _date) < INTERVAL 1 YEAR",
        "ts.age(ts) is null and 'cat' = pet and lower(pet) <> 'eel'",
        "true",
    ],
)
def test_an_expression_of_one_row_is_accepted(condition):
    assert str(load(where=condition).where) == condition.strip()


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        (
            "n > 1 and idz is null",
            r"'idz' is not a feature\. Did you mean 'ids'\?.*\n    n > 1 and idz is null\n {14}\^",
        ),
        ("'é' = 'e' or m", r"\n    'é' = 'e' or m\n {17}\^"),
        ("_split <> 'trian'", "_split is never 'trian'. Did you mean 'train'"),
        ("pet in ('cat', 'Dog')", "pet is never 'Dog'. Did you mean 'dog'"),
        ("n > > 1", r"syntax error"),
        ("n >", r"syntax error"),
        ("lnn(n) > 1", r'lnn does not exist! Did you mean "ln"\?\n    lnn\(n\) > 1\n    \^'),
        ("lower(n) = 'a'", r"lower\(BIGINT\)"),
        ("n + 1", "must be true or false, and is a BIGINT"),
        ("user.name = 'a'", 'needs double quotes, as in "user.name"'),
        ("photo is null", "'photo' is a file"),
        ("n in (select 1)", "a subquery is not allowed"),
        ("exists (from read_csv('x.csv'))", "a subquery is not allowed"),
        ("sum(n) > 1", r"sum\(\) is an aggregate"),
        ("geomean(n) > 1", "aggregate"),
        ("row_number() over () = 1", "a window function is not allowed"),
        ("unnest(ids) > 1", "UNNEST"),
        ("random() < 0.1", "use `_draw`"),
        ("uuid() is null", r"uuid\(\) is not allowed"),
        ("current_setting('threads') = 1", "is not allowed"),
        *((f"ts < {clock}", "Use `_date`") for clock in ("now()", "today()", "current_date", "CURRENT_TIMESTAMP")),
        *(
            (f"ts < {clock}", "Use `_date`")
            for clock in ("localtimestamp", "ago(interval 1 day)", "ts - age(ts)", "ts - ts.age()")
        ),
        ("columns('n') > 1", "name each feature"),
        ("n = $1", "no parameters"),
        *((text, "must be one SQL expression") for text in ("true, true", "true as x", "true from t", "true limit 1")),
        ("true; install httpfs", "must be one SQL expression"),
        ("true) or (true", "syntax error"),
        ("", "must be a SQL expression"),
    ],
)
def test_a_mistake_in_a_condition(condition, message):
    with pytest.raises(ConfigError, match=f"^where: .*{message}"):
        load(where=condition)


@pytest.mark.parametrize(
    ("features", "keys", "message"),
    [
        ({"x": {"type": "int64", "sql": "x + 1"}}, {}, "features.x.sql: 'x' is computed from itself"),
        ({"x": {"type": "int64", "sql": "y"}, "y": {"type": "int64", "sql": "x"}}, {}, "itself, through"),
        ({"x": {"type": "int64", "sql": "_draw"}}, {}, "`_draw` can be used only in"),
        ({"x": {"type": "int64", "sql": "ids"}}, {}, "give the feature a `shape`"),
        ({"x": {"type": "int64", "sql": "ts - ts"}}, {}, "INTERVAL"),
        ({"x": {"type": "int64", "sql": "ts"}}, {}, "Make the feature a `timestamp`"),
        ({"x": {"type": "int64", "sql": "n", "column": "n"}}, {}, "remove `column`"),
        ({}, {"split_where": {"test": "_split = 'a'"}}, "split_where.test: `_split` can be used only"),
        ({}, {"where": "_split = 'a'", "stratify": "n"} | TWO_SPLITS, "without `stratify`"),
        ({}, {"stratify": "n", "split_by": "n"} | TWO_SPLITS, "Remove `split_by`"),
        ({}, {"stratify": "n", "dedupe": {"prefer": "test"}} | TWO_SPLITS, "Remove `dedupe.prefer`"),
        ({}, {"stratify": "ids"} | TWO_SPLITS, "one value in each row"),
        ({}, {"stratify": "n"}, "two splits or more"),
        ({}, {"dedupe": {"by": "m"}}, "dedupe.by: 'm' is not a feature"),
        ({}, {"dedupe": {"prefer": ["tset"]}} | TWO_SPLITS, "Did you mean 'test'"),
        ({"x": {"type": "float32", "fill": "mean"}}, {"key": "x"}, "or have `fill`"),
        ({}, {"dedupe": "n"}, "this is true, or keys such as"),
        ({"x": {"type": "int64", "sql": "_date - ts::date"}}, TWO_SPLITS, "follow 'x', and so change with `_date`"),
        ({"x": {"type": "int64", "column": "items.x"}}, TWO_SPLITS | ITEMS, "change with a look-up"),
        ({"x": {"type": "int64", "column": ["items.x", "n"], "shape": [2]}}, ITEMS, "all be from the source"),
        ({}, {"lookups": {"items": {"format": "csv", "paths": "a"}}}, "lookups.items: `key` is missing"),
        ({}, {"checks": {"class_share": {"n": {"a": [0, 1]}}}}, "'n' has no classes"),
        ({"x": {"type": "int64", "store": False}}, {"checks": {"max_drift": {"x": 0.1}}}, "has `store: false`"),
    ],
)
def test_rules_that_do_not_fit(features, keys, message):
    with pytest.raises(ConfigError, match=message):
        load(features, **keys)


def test_the_message_has_the_line_of_the_expression(project):
    text = "sources: {format: csv, paths: a}\nfeatures:\n  n: int64\n  x:\n    type: int64\n    sql: m + 1\n"
    with pytest.raises(ConfigError, match=r"config\.yaml:6: features\.x\.sql: 'm' is not a feature"):
        load_config(project.write("config.yaml", text))


def test_duckdb_is_imported_only_for_an_expression(project):
    project.write("data.csv", "n\n1\n")
    config = project.config({"n": "int64"}, dedupe=True)
    program = f"import sys, shardmill; shardmill.build({str(config)!r}); print('duckdb' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"


def test_duckdb_can_reach_no_file(tmp_path):
    from shardmill.sql.engine import SqlError, connection

    (tmp_path / "x.csv").write_text("a\n1\n")
    with pytest.raises(SqlError, match="disabled"), connection() as sql:
        sql.execute("FROM read_csv(?)", [str(tmp_path / "x.csv")])


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_a_connection_to_duckdb_starts_no_threads():
    program = """
import os, duckdb
from shardmill.sql.engine import connection
before = len(os.listdir("/proc/self/task"))
with connection() as sql:
    print(sql.sql("SELECT 1").fetchall(), len(os.listdir("/proc/self/task")) - before)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[(1,)] 0\n"
