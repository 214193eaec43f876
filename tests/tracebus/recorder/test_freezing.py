"""Properties of value capture and masking."""

import msgspec
import pytest
from hypothesis import given, strategies as st
from recorded import strict_json

from tracebus.recorder import resolve_masking
from tracebus.values import Masking, freeze
from tracebus.values._masking import _replaced
from tracebus.values._plain import PlainCopy
from tracebus.values._stream_masking import mask_across

MASKING = Masking()

any_text = st.text(st.characters(categories=["L", "C", "P", "Z"]))
scalars = st.none() | st.booleans() | st.integers() | st.floats() | any_text
hashable = scalars | st.binary() | st.dates() | st.uuids() | st.decimals(allow_nan=False)
anything = st.recursive(
    hashable | st.sets(hashable) | st.builds(object),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(hashable, inner),
    max_leaves=12,
)
plain = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e308, 1e308) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)
fragments = ["sk-", "ghp_", "xoxb-", "eyJ", "Bearer ", "Authorization: ", "Basic ", "://", "AIza"]
fragments += ["password", "api-key", "COOKIE", "Ab1Cd2Ef3Gh4Ij5Kl6Mn", *"\"'\\\n:@=?&. é", '": "']
secretish = st.lists(st.sampled_from(fragments), max_size=14).map("".join)


@given(anything)
def test_any_value_gives_strict_json_of_the_careful_paths_shape(value):
    unmasked = resolve_masking(False)
    assert strict_json(bytes(freeze(value, unmasked))) == PlainCopy(unmasked).convert(value)[0]
    strict_json(bytes(freeze(value, MASKING)))


@given(plain)
def test_plain_data_round_trips_exactly(value):
    assert strict_json(bytes(freeze(value, resolve_masking(False)))) == value


@given(st.lists(secretish, min_size=20, max_size=20))
def test_the_quick_scan_misses_nothing_that_the_patterns_find(texts):
    for text in texts:
        assert msgspec.json.decode(freeze(text, MASKING)) == _replaced(text, MASKING._spans(text))


TAIL = "A1B2C3D4E5F6G7H8"
NAMES = ["password", "secret", "api_key", "access-token", "authorization", "cookie"]
SECRETS = [f"{start}{TAIL}0000" for start in ("sk-", "xoxb-", "xapp-", "ghs_", "github_pat_")]
SECRETS += [f"eyJ{TAIL}.a.b", f"AIza{TAIL}{TAIL}000", f"AKIA{TAIL}"]
SECRETS += ["-----BEGIN PRIVATE" + f" KEY-----\n{TAIL}{TAIL}"]
SECRETS += [f"Bearer {TAIL}", "Authorization: Basic a", "ftp://me:a@host"]
SECRETS += [
    form.format(spell(name))
    for form in ('{}": "a"', "{}': 'a'", "{}='a'", "?{}=a")
    for name in NAMES
    for spell in (str.lower, str.upper)
]


@pytest.mark.parametrize("before", ["", "a false alarm for each key_, token- and section= "])
def test_each_shape_is_found_when_it_is_the_only_secret(before):
    for secret in SECRETS:
        frozen = msgspec.json.decode(freeze(before + secret, MASKING))
        assert frozen.startswith(before) and "[masked]" in frozen and TAIL not in frozen


@given(st.lists(st.integers(0, 45), max_size=8))
def test_a_secret_is_masked_wherever_a_stream_cuts_it(cuts):
    text = "before sk-proj-Zq7Xw2Lp9Rt4Vb6Nm1Kc8 and after"
    edges = [0, *sorted(cuts), len(text)]
    pieces = [text[edges[n] : edges[n + 1]] for n in range(len(edges) - 1)]
    masked = mask_across(pieces, MASKING)
    assert len(masked) == len(pieces)
    assert "".join(masked).replace("[masked]", "") == "before  and after"
