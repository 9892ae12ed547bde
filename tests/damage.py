"""Seeded ways to spoil a file. Each changes the file at a path, and says what it did."""

import json
import re
import shutil
import sqlite3
from contextlib import closing, suppress
from functools import partial

import h5py
import numpy as np

from credent.results.checked_file import write_atomically

_TOKEN = re.compile(r"[\w.+-]+|\s+|.", re.DOTALL)
_WORDS = [
    *"{}()[]<>\"';,|=%#&\\\0\n\x0c\xa0é٣²",
    *("/*", "//", "<!--", "]]>", "&#0;", "<a>", "</a>", "<a/>", "table", "default", "class", "0x10", "1_0"),
    *("0", "1", "2", "-1", "-0", "0.5", "1e308", "1e999", "1e-320", "nan", "inf"),
    *("40000", "5000000", "9" * 5000),
]
_VALUES = [
    *(None, True, False, 0, 1, 3, -1, 2.5, 10**9, 10**30, float("nan"), float("inf")),
    *("", "x", "\0", "<i1", "<f2", "|b1", "|O", "<c16", "<U200000000", "V8", "(999999,999)f8", "<M8[D]"),
    *([], [[]], [1], [-1], [10**9], [10**6, 10**6], ["x"], [None], [1, [2]], {}, {"x": 1}, {"x": {}}),
]


def numbers_in(text):
    return [token for token in _TOKEN.findall(text) if re.search(r"\d", token)]


def any_bytes(path, rng, at=None):
    data = bytearray(path.read_bytes())
    at, length = rng.randrange(len(data)) if at is None else at, rng.choice([1, 1, 2, 8, 512])
    new = rng.choice(
        [bytes([data[at] ^ 1 << rng.randrange(8)]), rng.randbytes(length), bytes(length), b"\xff" * length]
    )
    end = rng.choice([at + len(new)] * 8 + [at, len(data)])
    data[at:end] = new
    path.write_bytes(data)
    return f"bytes {at}:{end} became {new[:8]!r}"


def first_bytes_of_a_page(path, rng):
    """SQLite keeps its own structure there, and most other bytes are draws or unused."""
    page = rng.choice([0, 0, rng.randrange(0, path.stat().st_size, 4096), rng.randrange(0, 8 * 4096, 4096)])
    return any_bytes(path, rng, page + rng.choice([rng.randrange(120), rng.randrange(3900, 4096)]))


def words(path, rng):
    """Deletes, replaces, moves or repeats tokens. Long repeats show work that grows faster than the text."""
    tokens, done = _TOKEN.findall(path.read_text("utf-8")), []
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, other = rng.randrange(len(tokens)), rng.randrange(len(tokens))
        end = at + rng.choice([0, 1, 1, 1, 3, 12, 40])
        old = "".join(tokens[at:end])
        moved = "".join(tokens[other : other + end - at + 1])
        changes = ["", old[:-1], old[1:], old * 2, moved, rng.choice(_WORDS), rng.choice(_WORDS)]
        new = rng.choice(changes)
        if rng.random() < 0.02:
            new = new[:100] * 5000
        tokens[at:end] = [new]
        done.append(f"{old[:40]!r} at token {at} became {new[:40]!r}, of length {len(new)}")
    path.write_text("".join(tokens), "utf-8")
    return "; ".join(done)


def _places(tree):
    """Each container in a JSON value, with each of its keys and the way there."""
    for key in list(tree) if isinstance(tree, dict) else range(min(len(tree), 3)):
        yield tree, key, (key,)
        if isinstance(tree[key], dict | list):
            yield from ((parent, last, (key, *way)) for parent, last, way in _places(tree[key]))


def _json_changed(text, rng):
    record = json.loads(text)
    parent, key, way = rng.choice(list(_places(record)))
    old, new = parent[key], rng.choice(_VALUES)
    if rng.random() < 0.15:
        del parent[key]
        return json.dumps(record), f"{way} was deleted"
    if isinstance(old, list) and rng.random() < 0.5:
        new = rng.choice([old[::-1], old[1:], old * 2, [old]])
    parent[key] = new
    return json.dumps(record), f"{way} became {new!r:.60}"


def rewritten(path, edit):
    """The result is well-formed HDF5 with a right checksum, so only the checks of its contents are left."""
    with h5py.File(path, "r+") as file:
        done = edit(file)
    write_atomically(path, partial(shutil.copy, path))
    return done


def _edited_as_hdf5(edit):
    return lambda path, rng: rewritten(path, lambda file: edit(file, rng, path.with_name("beside")))


@_edited_as_hdf5
def record(file, rng, beside):
    if "facts" in file:
        file["facts"][()], done = _json_changed(file["facts"][()], rng)
    else:
        file["credent"].attrs["record"], done = _json_changed(file["credent"].attrs["record"], rng)
    return done


def _names(file, kind):
    names = []
    file.visit(names.append)
    return [name for name in names if isinstance(file[name], kind)]


@_edited_as_hdf5
def attributes(file, rng, beside):
    owner = file[rng.choice(["/", "credent" if "credent" in file else "/", rng.choice(_names(file, object))])]
    name = rng.choice([*owner.attrs, *owner.attrs, "scale_factor", "_FillValue", "dtype", "units"])
    new = rng.choice([None, 0, -1, 1.5, np.nan, "x", "bool", [1, 2], np.zeros(0), h5py.Empty("f")])
    owner.attrs.pop(name, None)
    if new is not None:
        owner.attrs[name] = new
    return f"the attribute {name} of {owner.name} became {new!r}"


@_edited_as_hdf5
def arrays(file, rng, beside):
    name = rng.choice(_names(file, h5py.Dataset))
    old = np.asarray(file[name][()])
    shape, kind = old.shape, file[name].dtype
    del file[name]
    beside.write_bytes(b"\x40" * 10_000)
    changes = {
        "absent": lambda: None,
        "a group": lambda: file.create_group(name),
        "a link to itself": lambda: file.update({name: h5py.SoftLink(f"/{name}")}),
        "kept in another file": lambda: file.create_dataset(
            name, shape or (1,), "f8", external=[(str(beside), 0, 10_000)]
        ),
        "declared and never written": lambda: file.create_dataset(name, shape, kind),
        "declared vast": lambda: file.create_dataset(name, (10**6, 10**5), kind, chunks=True),
        "declared large": lambda: file.create_dataset(name, (3 * 10**8,), kind, chunks=True),
        "without a shape": lambda: file.create_dataset(name, data=h5py.Empty("f8")),
        "text": lambda: file.create_dataset(name, data=np.full(shape, b"1.5")),
        "complex": lambda: file.create_dataset(name, data=np.full(shape, 1j)),
        "records": lambda: file.create_dataset(name, data=np.zeros(shape, "f8,i4")),
        "one number": lambda: file.create_dataset(name, data=1.0),
        "flat": lambda: file.create_dataset(name, data=old.reshape(-1, 1), dtype=kind),
        "shorter": lambda: file.create_dataset(name, data=np.atleast_1d(old)[..., 1:], dtype=kind),
        "longer": lambda: file.create_dataset(name, data=np.repeat(old[None], 2, axis=-1)[0], dtype=kind),
    }
    change = rng.choice(list(changes))
    changes[change]()
    return f"{name} became {change}"


def cells(path, rng):
    """Changes one row of an SQLite database, which stays well formed."""
    with closing(sqlite3.connect(path)) as file, file:
        table = rng.choice(["fit", "runs", "turns", "chains"])
        rows = file.execute(f"SELECT rowid, * FROM {table}")
        column, row = rng.choice(rows.description[1:])[0], rng.choice(rows.fetchall())
        new = rng.choice([None, 0, 1, 2, -1, 10**15, 1.5, "x", b"", b"abcd"])
        if table == "fit" and rng.random() < 0.8:
            new = _json_changed(row[1], rng)[0]
        change = rng.choice([f"UPDATE {table} SET {column} = :new"] * 4 + [f"DELETE FROM {table}"])
        with suppress(sqlite3.IntegrityError):
            file.execute(f"{change} WHERE rowid = {row[0]}", {"new": new})
    return f"{change} in row {row[0]}, with {new!r:.200}"
