"""The file layer: damage, failed writes, and the values and containers that a file can hold."""

import dataclasses
import datetime
import enum
import errno
import json
import resource
import uuid
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import h5py
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayeshmm as bh
from bayeshmm.data.columns import find_levels, lookup
from bayeshmm.data.reader import Reader
from bayeshmm.storage import archive
from bayeshmm.storage.archive import FORMAT_VERSION, Archive, reading_archive, write_archive
from bayeshmm.storage.arrays import Shelf

VERSION_1_FIT = Path(__file__).with_name("formulas_version_1.nc")
ARCHIVE = Archive("stream", {"scale": 1.5}, {"numbers": xr.Dataset({"x": ("row", np.arange(2000.0))})})


@pytest.fixture
def path(tmp_path):
    write_archive(tmp_path / "saved.nc", ARCHIVE)
    return tmp_path / "saved.nc"


def read_archive(path):
    with reading_archive(path, "stream", "fit") as contents:
        return contents


def test_xarray_opens_the_file(path):
    with xr.open_datatree(path) as tree:
        assert tree["numbers"]["x"].sum() == 1999 * 1000


def test_any_flipped_bit_zeroed_block_or_truncation_is_detected(path):
    content = path.read_bytes()
    offsets = [content.index(b"1.5"), *range(0, len(content), 97), *range(len(content) - 84, len(content), 4)]
    flipped = [content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :] for offset in offsets]
    zeroed = [content[:start] + bytes(4096) + content[start + 4096 :] for start in range(0, len(content), 4096)]
    truncated = [content[:size] for size in (0, 100, len(content) // 2, len(content) - 81, len(content) - 1)]
    for damaged in [*flipped, *zeroed, *truncated, b"count\n1\n"]:
        path.write_bytes(damaged)
        with pytest.raises(bh.DataError, match="damaged"):
            read_archive(path)


def test_a_zeroed_heap_in_a_format_1_file_is_detected(path):
    content = VERSION_1_FIT.read_bytes()
    start = content.index(b"GCOL") + 16
    path.write_bytes(content[:start] + bytes(512) + content[start + 512 :])
    with pytest.raises(bh.DataError, match=r"damaged.*global heap"):
        bh.load(path)


def test_a_lost_chunk_in_a_format_1_file_is_not_read_as_zeros(path):
    content = VERSION_1_FIT.read_bytes()
    start = content.rindex(b"TREE") + 32  # the key and the address of an array's only chunk
    path.write_bytes(content[:start] + bytes(64) + content[start + 64 :])
    with pytest.raises(bh.DataError, match="damaged"):
        read_archive(path)


def test_a_newer_format_is_named(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", FORMAT_VERSION + 1)
        write_archive(path, ARCHIVE)
    with pytest.raises(bh.DataError, match=rf"format version {FORMAT_VERSION + 1}.*Upgrade"):
        read_archive(path)


def test_a_failed_write_raises_and_leaves_only_the_old_file(path):
    content, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(content) // 2, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            write_archive(path, ARCHIVE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert path.read_bytes() == content and list(path.parent.iterdir()) == [path]


def test_an_interrupted_write_leaves_only_the_old_file(path, monkeypatch):
    def interrupt(content):
        raise KeyboardInterrupt

    content = path.read_bytes()
    monkeypatch.setattr(archive, "compute_checksum", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_archive(path, ARCHIVE._replace(header={}))
    assert path.read_bytes() == content and list(path.parent.iterdir()) == [path]


def test_a_formula_in_a_file_cannot_run_code(path):
    marker = path.with_name("marker")
    path.write_bytes(VERSION_1_FIT.read_bytes())
    with h5py.File(path, "r+") as file:
        stamp = json.loads(file.attrs["bayeshmm"])
        code = json.dumps(f"+ I(open({str(marker)!r}, 'w'))")[1:-1]
        file.attrs["bayeshmm"] = json.dumps(stamp).replace("+ dose", code)
    with pytest.raises(bh.ModelError, match="not allowed"):
        bh.load(path)
    assert not marker.exists()


def test_a_format_1_fit_keeps_the_encoding_that_it_was_fitted_with(path):
    rows = np.arange(5, 9)
    new_rows = pd.DataFrame({"x": np.cos(rows), "pi": np.sin(rows * 1.7), "y": np.sin(rows**2)}).assign(
        site=pd.Categorical([10, 1, 2, 10]),
        dose=pd.Categorical(["low", "low", "low", "mid"], ["low", "mid", "high"]),
        sky=pd.Categorical(["dry", "wet", "dry", "dry"], ["wet", "dry"]),
    )
    original = bh.load(VERSION_1_FIT)
    original.save(path)
    for fit in (original, bh.load(path)):
        # The values that version 0.1.0 gave: `site` is a number, `pi` the constant, and levels are sorted.
        assert fit.log_likelihood() == pytest.approx(-64.79056020165582, abs=1e-9)
        assert fit.log_likelihood(new_rows) == pytest.approx(-10.106343728910488, abs=1e-9)


def store_and_restore(value):
    shelf = Shelf()
    manifest = json.dumps(shelf.put(value))
    return Shelf(shelf.dataset).get(json.loads(manifest))


def read_table(column):
    return Reader({"y", "id"}, ("y",), False, ("id",)).read(pd.DataFrame({"y": column, "id": column}))


@pytest.mark.parametrize(
    "column",
    [
        [uuid.UUID(int=2), uuid.UUID(int=1)],
        pd.cut([1.5, 9.5], 2),
        pd.cut(pd.date_range("2024-01-01", periods=2, freq="6MS", tz="Europe/Oslo"), 2),
        pd.Categorical(["b", "a"], ["c", "b", "a"]),
        [10**20 + 1, 10**20 + 2],
        [b"\xff", b"a"],
        [("north", 1), ("south", 2)],
        [datetime.time(9), datetime.time(17, 30)],
        pd.Series([datetime.timedelta(1), pd.Timedelta(5, "ns")], dtype=object),
        ["text", Decimal("0.1"), datetime.date(2024, 1, 1), pd.Period("2024Q1"), np.datetime64("2023-05-01")],
        pd.date_range("2024-10-27", periods=4, freq="h", tz="Europe/Berlin"),
    ],
)
def test_column_values_and_their_order_are_restored(column):
    table = read_table(column)
    restored = store_and_restore(table)
    assert restored["y"].tolist() == table["y"].tolist() and restored.names.tolist() == table.names.tolist()
    assert restored.categories == table.categories
    np.testing.assert_equal(restored.clocks, table.clocks)


def test_objects_of_other_classes_are_restored_as_text_that_still_matches_them():
    class Size(enum.Enum):
        SMALL, LARGE = 1, 2

        def __lt__(self, other):
            return self.value < other.value

    table = read_table([Size.LARGE, Size.SMALL])
    levels = find_levels(store_and_restore(table), "y")
    assert levels == ["Size.SMALL", "Size.LARGE"] and lookup(table["y"], levels).tolist() == [1, 0]


def test_the_containers_of_a_hand_written_model_are_restored():
    class Pair(NamedTuple):
        y: object
        size: int

    @dataclasses.dataclass
    class Study:
        pair: Pair
        by_key: dict

    study = Study(Pair(jnp.arange(3), np.int64(3)), {("a", 1): pd.Series([1.5], [7]), np.int64(2): range(3)})
    restored = store_and_restore(study)
    assert restored.pair.y.at[0].set(5).tolist() == [5, 1, 2] and restored.pair[1] == 3
    assert restored.by_key["a", 1][7] == 1.5 and restored.by_key[2] == range(3)
    with pytest.raises(bh.DataError, match="holds no code"):
        store_and_restore({"link": np.exp})
