"""The values of numpy, pandas and Pillow show, compare and replay."""

import io
import subprocess
import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sample_agents import call, record

import acp
from tracebus import ReplayDivergence, ReplayError
from tracebus.analysis import diff_runs


def replayed(value):
    with acp.replay(record(call, "get", value).path):
        return call("get", None)


def stored(value):
    (step,) = record(call, "get", value).steps()
    return step.output


def differ(left, right):
    """As arguments, which are stored without their shapes."""
    old, new = (record(lambda value=value: call("use", given=value)) for value in (left, right))
    return diff_runs(old, new).differs


def gradient(mode="RGB", size=(300, 200)):
    return Image.radial_gradient("L").resize(size).convert(mode)


def opened(image, format):
    file = io.BytesIO()
    image.save(file, format)
    return Image.open(file)


ARRAYS = [
    np.arange(6, dtype="uint8").reshape(2, 3).T,
    np.array([0.1, np.nan, np.inf, -np.inf], "float32"),
    np.array([2**64 - 1], "uint64"),
    np.array([1, 2], ">i4"),
    np.array([1 + 2j]),
    np.array([1], "longdouble") / 3,
    np.array(True),
    np.zeros((0, 3)),
    np.array(["é", "ab"]),
    np.array(["é", "ab"], "T"),
    np.array([b"\xff", b"a"]),
    np.array(["2026-01-02T03:04:05.000000006", "NaT"], "datetime64[ns]"),
    np.array([5, "NaT"], "timedelta64[D]"),
    np.array([[1], {"a": (2,)}, None], object),
    np.array([(1, [2.0, 3.0])], [("n", "int16"), ("at", "float32", (2,))]),
    np.ma.array([1, 2], mask=[True, False]),
    np.float64(0.1),
    np.float32("nan"),
    np.int8(3),
    np.bool_(True),
    np.str_("a"),
    np.datetime64("2026-01-02"),
    np.timedelta64(5, "s"),
]


@pytest.mark.parametrize("array", ARRAYS, ids=lambda a: f"{type(a).__name__} of {a.dtype}")
def test_an_array_or_a_scalar_replays_as_it_was(array):
    again = replayed(array)
    assert (type(again), again.dtype, again.shape) == (type(array), array.dtype, array.shape)
    assert repr(again.tolist()) == repr(array.tolist())


def orders():
    days = pd.date_range("2026-03-28", periods=3, tz="Europe/Paris", name="day")
    columns = {
        "count": [1, 2, 3],
        "price": [0.1, np.nan, 3.0],
        "city": ["Oslo", None, "Rome"],
        "optional": pd.array([2**60 + 1, None, 3], "Int64"),
        "size": pd.Categorical(["s", "l", None], ["s", "m", "l"], ordered=True),
        "band": pd.cut([1, 5, 9], 2),
        "local": days,
        "naive": pd.to_datetime(["2026-01-01", None, "2026-01-03"]),
        "wait": pd.to_timedelta([1, None, 3], "s"),
        "month": pd.period_range("2026-01", periods=3, freq="M"),
        "mixed": [Decimal("1.5"), date(2026, 1, 1), [pd.NA, pd.NaT]],
    }
    return pd.DataFrame(columns, index=days)


TABLES = {
    "every dtype": orders,
    "no rows": lambda: orders()[:0],
    "nothing": pd.DataFrame,
    "unnamed columns": lambda: pd.DataFrame(np.eye(2)),
    "repeated columns": lambda: pd.DataFrame([[1, "a"]], columns=["x", "x"]),
    "grouped": lambda: orders().groupby(["city", "count"])[["price"]].agg(["min", "max"]),
    "described": lambda: orders()[["count", "price"]].describe(),
    "a column": lambda: orders()["price"],
    "a row": lambda: orders().iloc[0],
    "counts": lambda: orders()["city"].value_counts(),
    "a slice": lambda: pd.Series([1, 2, 3])[1:],
}


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_a_frame_or_a_series_replays_as_it_was(make):
    table, again = make(), replayed(make())
    if isinstance(table, pd.Series):
        pd.testing.assert_series_equal(again, table, check_exact=True)
    else:
        pd.testing.assert_frame_equal(again, table, check_exact=True)
    assert not differ(table, again)


def test_the_other_values_of_pandas_replay():
    values = [
        pd.Timestamp("2026-07-01 12:00:00.000000001", tz="Asia/Tokyo"),
        pd.Timestamp("2026-07-01"),
        pd.Timedelta(-1),
        orders().columns,
        orders()["city"].unique(),
    ]
    assert repr(replayed(values)) == repr(values)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "CMYK", "I;16", "F"])
def test_an_image_replays_as_it_was(mode):
    assert replayed(gradient(mode)) == gradient(mode)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "WEBP", "PPM"])
def test_an_opened_image_stays_unloaded_and_matches_itself_once_loaded(format):
    untouched, image = (opened(gradient(size=(900, 600)), format) for _ in range(2))
    again = replayed(image)
    for each in (untouched, image, again):
        each.thumbnail((50, 50))  # This decodes a JPEG differently if it is not loaded yet.
    assert untouched.tobytes() == image.tobytes() == again.tobytes()
    assert again.format == format
    loaded = opened(gradient(), format)
    loaded.load()
    assert not differ(loaded, opened(gradient(), format))


def test_they_are_stored_in_a_form_that_people_can_read():
    array = {"type": "numpy.ndarray", "dtype": "int64", "shape": [1, 2], "values": [[1, 2]]}
    assert stored([np.array([[1, 2]]), np.float64(0.5), np.bool_(True)]) == [array, 0.5, True]
    assert stored(pd.DataFrame({"a": [1], "b": ["x"]}))["columns"] == [{"a": [1]}, {"b": ["x"]}]
    assert stored(gradient())["preview"].startswith("data:image/bmp;base64,")


def test_any_change_is_a_difference():
    frame, dotted, recoloured = pd.DataFrame({"a": [1], "b": [1]}), gradient(), gradient("P")
    dotted.putpixel((7, 7), (1, 2, 3))
    recoloured.putpalette(bytes(768))
    pairs = [
        (np.zeros(2), np.zeros(2, "float32")),
        (np.zeros((0, 2)), np.zeros((0, 3))),
        (np.timedelta64(5, "s"), np.timedelta64(5, "D")),
        (np.ma.array([1], mask=True), np.ma.array([1], mask=False)),
        (frame, frame[:0]),
        (frame, frame[["b", "a"]]),
        (frame, frame.set_axis([5])),
        (gradient(), dotted),
        (gradient("P"), recoloured),
    ]
    assert [pair for pair in pairs if not differ(*pair)] == []


def test_a_replay_notices_another_array_as_an_argument():
    run = record(lambda: call("use", given=np.arange(3)))
    with pytest.raises(ReplayDivergence, match=r"values\[3\]"), acp.replay(run.path):
        call("use", given=np.arange(4))


@pytest.mark.parametrize(
    "make",
    [
        lambda last: np.append(np.zeros(1_000_000), last),
        lambda last: pd.DataFrame({"n": np.zeros(500_001), "word": ["a"] * 500_000 + [f"{last}"]}),
        lambda last: Image.new("L", (4001, 4000), last),
    ],
    ids=["array", "frame", "image"],
)
def test_past_the_limit_a_digest_still_compares(make):
    one, same, other = (record(call, "get", make(last)) for last in (1, 1, 2))
    assert diff_runs(one, same).same
    assert diff_runs(one, other).differs
    assert (one.path / "steps.jsonl").stat().st_size < 100_000
    with pytest.raises(ReplayError, match="only its size and a digest"), acp.replay(one.path):
        call("get")


def test_a_secret_in_a_column_a_row_or_an_index_is_masked_and_the_rest_replays():
    users = pd.DataFrame({"password": ["hunter2-Xq81"], "age": [41], "city": ["Oslo"]})
    for value in (users, users["password"], users.iloc[0], users.set_index("password")):
        files = record(call, "get", value).path.rglob("*.*")
        assert not any(b"hunter2" in file.read_bytes() for file in files)
    assert replayed(users).iloc[0].to_dict() == {"password": "[masked]", "age": 41, "city": "Oslo"}


def test_a_replay_does_not_import_the_library():
    program = (
        "import acp, sys\n"
        "try:\n"
        "    with acp.replay(sys.argv[1]): acp.tool('get')(lambda **kwargs: 0)()\n"
        "except Exception as error: print(error)\n"
        "assert not {'numpy', 'pandas', 'PIL'} & set(sys.modules)"
    )
    run = record(lambda: acp.tool("get")(lambda **kwargs: np.arange(2))())
    done = subprocess.run(
        [sys.executable, "-c", program, run.path], capture_output=True, check=True
    )
    assert b"numpy is not loaded" in done.stdout


@pytest.mark.parametrize(
    ("stand_in", "value"),
    [
        ("<numpy.ndarray>", np.arange(2)),
        ("<numpy.bool>", np.bool_(True)),
        ("<pandas.core.frame.DataFrame>", pd.DataFrame({"a": [1]})),
        ("<pandas.Series>", pd.Series([1])),
        ("<PIL.PngImagePlugin.PngImageFile>", gradient()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_recording_that_has_only_the_class_still_replays(stand_in, value, caplog):
    run = record(lambda: call("use", "done", given=[stand_in], times=1))
    with acp.replay(run.path):
        assert call("use", None, given=[value], times=1) == "done"
    assert "Record it again" in caplog.text
    with pytest.raises(ReplayDivergence), acp.replay(run.path):
        call("use", None, given=[value], times=2)
