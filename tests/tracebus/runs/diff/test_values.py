import random

import pytest
from hypothesis import given, strategies as st

from tracebus.analysis import describe_difference, split_at_changes
from tracebus.analysis._diff.sequences import common_subsequence

PROMPT = " ".join(f"Rule {number} is to be brief." for number in range(2000))

json_values = st.recursive(
    st.none() | st.booleans() | st.integers(2, 5) | st.text(max_size=50),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=8,
)


@pytest.mark.parametrize(
    ("recorded", "live", "lines"),
    [
        ({"a": 1, "b": [2]}, {"b": [2.0], "a": 1.0}, []),
        ([1, 1.0, 2], [1.0, 1, 2], []),
        ({"a": [1]}, {"a": [True]}, ["a[0]: 1 -> true"]),
        ("yes", "no", ['"yes" -> "no"']),
        ({"a": None}, {"b": None}, ["a: removed null", "b: added null"]),
        ({"a.b": {"c": 1}}, {"a.b": {"c": "1"}}, ['["a.b"].c: 1 -> "1"']),
        ({"m": ["a", "b", "c"]}, {"m": ["new", "a", "b", "c"]}, ['m[0]: added "new"']),
        ([{"n": 1}, {"n": 2}], [{"n": 1}, {"n": 3}], ["[1].n: 2 -> 3"]),
        ([], {}, ["[] -> {}"]),
    ],
)
def test_one_line_for_each_changed_path(recorded, live, lines):
    assert describe_difference(recorded, live) == lines


def test_long_text_shows_only_the_changed_words():
    changed = PROMPT.replace("Rule 1500 is to be brief", "Rule 1500 is to be very thorough")
    assert describe_difference({"prompt": PROMPT}, {"prompt": changed}) == [
        'prompt: "...ief. Rule 1500 is to be [-brief-]{+very thorough+}. Rule 1501 is to be bri..."'
    ]


def test_many_changes_are_counted():
    (line,) = describe_difference(PROMPT[:2000], PROMPT[:2000].replace("brief", "terse", 10))
    assert line.count("[-brief-]{+terse+}") == 3
    assert line.endswith(" and 7 more")


def test_a_change_of_white_space_shows():
    (line,) = describe_difference(PROMPT[:40], PROMPT[:40] + "\n")
    assert line.endswith(r'{+\n+}"')


def test_an_early_insertion_in_a_huge_text_is_one_change():
    page = PROMPT * 40
    assert describe_difference(page, "Hello! " + page) == [
        '"{+Hello! +}Rule 0 is to be brief. R..."'
    ]


@given(json_values, json_values)
def test_lines_are_short_and_printable_and_appear_exactly_for_unequal_values(left, right):
    lines = describe_difference(left, right)
    assert bool(lines) == (left != right)
    assert describe_difference(left, left) == []
    assert all(len(line) < 1000 and min(line) >= " " for line in lines)


@given(st.lists(st.integers(0, 3), max_size=200), st.lists(st.integers(0, 3), max_size=200))
def test_matches_are_equal_items_in_order(left, right):
    pairs = common_subsequence(left, right)
    assert all(left[i] == right[j] for i, j in pairs)
    for side in zip(*pairs, strict=True):
        assert list(side) == sorted(set(side))


def test_scattered_insertions_among_repeats_leave_the_rest_matched():
    choices = random.Random(1)
    left = choices.choices("abc", k=5000)
    right = list(left)
    for _ in range(200):
        right.insert(choices.randrange(len(right)), choices.choice("abc"))
    assert len(common_subsequence(left, right)) >= len(left) - 5


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("必ず", "日本", "英", "語で丁寧に答えてください。"),
        ("कृपया ", "हिंदी", "हिंदू", " में उत्तर दें।"),
        ("Un «", "cafe\u0301", "cafe\u0300", "», merci"),
    ],
)
def test_the_changed_word_is_found_in_any_script(before, old, new, after):
    texts = [before + word + after for word in (old, new)]
    assert split_at_changes(*texts) == [[before, old, after], [before, new, after]]
    (line,) = describe_difference(*(text + "." * 30 for text in texts))
    assert f"{before}[-{old}-]{{+{new}+}}{after}" in line
