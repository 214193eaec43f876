"""Secrets reach no file and no sink, and ordinary text stays as it is."""

import re

import msgspec
import pytest
from recorded import only_folder

import acp

BODY = "Zq7Xw2Lp9Rt4Vb6Nm1Kc8Hd3Fg5Js0Ya2Ue4Wi6O"
KEY = f"sk-proj-{BODY}"


def stored(value, **options):
    with acp.session(**options):
        assert acp.tool(lambda: value)() is value
    return only_folder().steps[0]["output"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (KEY, "[masked]"),
        (f'use "sk-ant-api03-{BODY[:9]}-_{BODY}"\nnow', 'use "[masked]"\nnow'),
        (f"line\nsk-{BODY}\\nsk-{BODY} é", "line\n[masked]\\n[masked] é"),
        ("sk-" + "a" * 40, "[masked]"),
        (f"(ghp_{BODY[:36]}) github_pat_{BODY}", "([masked]) [masked]"),
        (f"xoxb-1234567890-{BODY}.", "[masked]."),
        (f"jwt=eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{BODY};", "jwt=[masked];"),
        (f"AIza{BODY[:35]} AKIA{BODY[:16].upper()}", "[masked] [masked]"),
        (f"Sent Bearer {BODY}== and bearer abc123.", "Sent Bearer [masked] and bearer [masked]."),
        ("Authorization: Basic dXNlcg==\r\nHost: a", "Authorization: Basic [masked]\r\nHost: a"),
        ("postgres://bob:p@ss!@db:5432/x", "postgres://bob:[masked]@db:5432/x"),
        ("redis://:12345@cache", "redis://:[masked]@cache"),
        ("https://a.example/?q=1&api_key=abc&b=2", "https://a.example/?q=1&api_key=[masked]&b=2"),
        ('{"db_password": "a\\"b", "user": "c"}', '{"db_password": "[masked]", "user": "c"}'),
        ("{'apiKey': 'a'} Db(password='b')", "{'apiKey': '[masked]'} Db(password='[masked]')"),
        (
            f"a\n-----BEGIN RSA PRIVATE KEY-----\n{BODY}\n-----END RSA PRIVATE KEY-----\nb",
            "a\n[masked]\nb",
        ),
    ],
)
@pytest.mark.parametrize("padding", ["", "." * 500 + " "], ids=["short", "long"])
def test_secrets_are_masked_by_shape_and_their_surroundings_kept(text, expected, padding):
    assert stored(padding + text) == padding + expected


@pytest.mark.parametrize(
    "name",
    [
        "password",
        "DB_PASSWORD",
        "client-secret",
        "X-Api-Key",
        "apiKey",
        "private_key",
        "accessToken",
        "refresh_token",
        "Authorization",
        "Set-Cookie",
    ],
)
def test_secrets_are_masked_by_name_at_any_depth(name):
    value = [
        {"deep": {name: {"any": "value"}, "other": 1}},
        [(name, "a=1")],
        [name, "a=1"],
        (name.encode(), b"a=1"),
    ]
    *texts, (_, in_bytes) = stored(value)
    pair = [name, "[masked]"]
    assert texts == [{"deep": {name: {"any": "[masked]"}, "other": 1}}, [pair], pair]
    assert in_bytes == "[masked]"


def test_what_only_resembles_a_secret_is_kept():
    value = {
        "max_tokens": 50,
        "author": "x",
        "key": "k",
        "token": "t",
        "secretary": "s",
        "password_hint": "h",
        "api_key": None,
        "has_password": False,
        "pair": ["password", "secret"],
        "texts": [
            "task-list-for-the-coming-fortnight",
            "risk-assessment2026-quarterly-report",
            "sk-learn-is-a-library-for-models",
            "Never share your password or API key. The secret: none.",
            "the bearer of bad news uses Bearer authentication",
            "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
            "http://localhost:8080/a@b http://host:80?to=a@b.example ssh://git@host:22/x",
            "client = Client(api_key=api_key)",
        ],
    }
    assert stored(value) == value


def test_no_file_and_no_sink_gets_a_secret():
    events, received = [], []

    @acp.tool(name=f"call {KEY}", retry_policy=1)
    def call(token, password):
        received.append((token, password))
        raise PermissionError(f"refused {token}") from ValueError(token)

    @acp.llm_wrapper
    def spell():
        yield from re.findall(".{1,5}", f"it is {KEY} ok")

    with (
        pytest.raises(PermissionError),
        acp.session(KEY, KEY, tools=[KEY], tags=[KEY], metadata={KEY: KEY}, sinks=[events.append]),
    ):
        acp.update_memory({"note": KEY})
        acp.tool(lambda: {"page": KEY + " " * 2**21})()
        assert KEY in "".join(spell())
        assert KEY in "".join(acp.tool("pieces")(spell.__wrapped__)())
        with acp.step("act", {"Authorization": "hunter2"}, name=KEY) as ctx:
            ctx.set_output("cookie", "hunter2")
            ctx.add_metadata("used", KEY)
            call(KEY, "hunter2")

    assert received == [(KEY, "hunter2")] * 2
    folder = only_folder()
    everything = folder.everything() + msgspec.json.encode(events).decode()
    for secret in ("hunter2", "sk-proj", *re.findall(".{4}", BODY)):
        assert secret not in everything
    assert folder.step("spell")["output"] == {"text": "it is [masked] ok"}
    pieces = folder.step("pieces")["output"]["items"]
    assert (len(pieces), pieces[0], pieces[1], pieces[-1]) == (12, "it is", " [masked]", "ok")


def test_users_add_patterns_and_names():
    masking = acp.Masking(
        patterns=[r"^\d{3}-\d{4}$", re.compile(r'pin "(?P<secret>\d+)"', re.I), "x*"],
        names="Card-Number",
    )
    value = {"my_card_number": 1, "a": ["555-1234", 'PIN "12"', '{"cardNumber": "4"}', KEY]}
    assert stored(value, masking=masking) == {
        "my_card_number": "[masked]",
        "a": ["[masked]", 'PIN "[masked]"', '{"cardNumber": "[masked]"}', "[masked]"],
    }


@pytest.mark.parametrize("options", [{"patterns": ["("]}, {"patterns": [b"a"]}, {"names": ["_"]}])
def test_a_bad_pattern_or_name_is_refused(options):
    with pytest.raises(ValueError, match=r"regular expression|not empty"):
        acp.Masking(**options)


def test_masking_can_be_turned_off():
    assert stored({"password": KEY}, masking=False) == {"password": KEY}


def test_a_functions_input_or_output_can_be_left_out(finish):
    reply = {"choices": [{"message": {"content": "private"}}], "usage": {"prompt_tokens": 3}}
    acp.tool(capture_input=False)(len)("private")
    acp.tool(capture_output=False)(lambda: "private")()
    list(acp.tool(capture_output=False)(lambda: (word for word in ["private"]))())
    acp.llm_wrapper(capture_output=False)(lambda: reply)()
    folder = finish()
    assert folder.column("input", "output") == [
        ("[not recorded]", 7),
        *[({}, "[not recorded]")] * 3,
    ]
    assert folder.steps[-1]["usage"]["input_tokens"] == 3
    assert "private" not in folder.everything()


@pytest.mark.parametrize("decorate", [acp.tool, acp.llm_wrapper])
@pytest.mark.parametrize("wrap", [str, lambda text: {"delta": text}], ids=["text", "dict"])
@pytest.mark.parametrize(
    "pieces",
    [
        [KEY[:30], KEY[30:]],
        ["-----BEGIN PRIVATE KEY-----\n", BODY + "\n", "-----END PRIVATE KEY-----\n"],
    ],
    ids=["halves", "lines"],
)
def test_a_secret_is_masked_even_if_its_first_piece_looks_like_one(finish, decorate, wrap, pieces):
    list(decorate(lambda: (wrap(piece) for piece in pieces))())
    assert BODY[-8:] not in finish().everything()


def test_an_item_that_is_a_secret_is_masked_whatever_item_precedes_it(finish):
    list(acp.tool(lambda: (item for item in ["word", KEY]))())
    assert finish().column("output") == [{"items": ["word", "[masked]"]}]


@pytest.mark.parametrize("name", ["secrets", "credentials", "api_keys"])
def test_a_collection_of_secrets_loses_them_and_keeps_what_they_are_for(name):
    secrets = dict.fromkeys(["db", "database", "sendgrid", "superuser"], "hunter2-Xq81")
    others = {"region": "eu-west-1", "bucket": "prod-data-eu", "client_id": "app-20481"}
    hidden = dict.fromkeys(secrets, "[masked]")
    given = {name: secrets | others, "auth": {"issuer": "auth0-prod"}}
    assert stored(given) == given | {name: hidden | others}
