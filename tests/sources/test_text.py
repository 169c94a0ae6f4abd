import re

from hypothesis import given
from hypothesis import strategies as st

from shardmill.sources.textual.lines import Syntax, find_rows
from shardmill.sources.textual.text import match_fields
from tests.support import examples

EDGE, SEPARATOR = st.text("a/:", max_size=2), st.text("a/:", min_size=1, max_size=2)


@examples(400)
@given(st.lists(st.text("ab/:", min_size=1, max_size=8), min_size=1), EDGE, st.lists(SEPARATOR, max_size=2), EDGE)
def test_a_pattern_matches_as_a_lazy_regular_expression_does(lines, prefix, separators, suffix):
    literals = [literal.encode() for literal in (prefix, *separators, suffix)]
    fields, matched = match_fields(find_rows("\n".join(lines).encode(), Syntax(), final=True).rows, literals)
    expected = [re.fullmatch(b"(.*?)".join(literals), line.encode()) for line in lines]
    assert matched.tolist() == [match is not None for match in expected]
    found = zip(*(field.select(matched).tolist() for field in fields), strict=True)
    assert list(found) == [match.groups() for match in expected if match]


def test_the_default_pattern_takes_each_line_as_it_is(project):
    project.write("a.txt", '\ufeff one, "two\r\n\nthree\u2028four\x0c\x85\rlast')
    built = project.build({"text": "string"}, {"format": "text", "paths": "a.txt"})
    assert [text.decode() for text in built.column("text")] == [' one, "two', "three\u2028four\x0c\x85", "last"]


def test_a_line_that_does_not_match_is_rejected(project):
    project.write("a.txt", "1/a\n\n2\n3/c/d\n")
    source = {"format": "text", "paths": "a.txt", "pattern": "{n}/{s}"}
    built = project.build({"n": "int64", "s": "string"}, source, max_rejects=1)
    assert built.column("s") == [b"a", b"c/d"]
    assert [(r["line"], r["reason"]) for r in built.rejects] == [(3, "does not match the pattern '{n}/{s}'")]
