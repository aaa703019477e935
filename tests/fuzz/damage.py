"""Seeded ways to damage a file: its bytes, its words, the members of an archive, or a model's structure."""

import gzip
import io
import json
import re
import zipfile

import numpy as np
import safetensors
import safetensors.numpy

from lowdim.core import model_file

_NUMBERS = "0 -1 1 2 65536 99999999 2147483648 99999999999 18446744073709551616 1e308 -1e149 1e-320 1e999"
_WORDS = """
nan inf -inf NA - ? true null 1,234 1.234,5 (3) 4- $ 5% 007 1e 0x1F . "" " =1 Total # [] {} [1,2] {"a":1}
0000-00-00 0001-01-01 9999-12-31 31/02/2024 13/01/2024 01/13/24 24-01-13 2024-01-01T25:61 1-Foo-99 "\\ud800"
"""
_MOST_REPLACED = 2000  # so that long words in every place still make a small file
NUMBERS = _NUMBERS.split()
CELLS = [
    *NUMBERS,
    *_WORDS.split(),
    *("", " ", "2024-03-10 02:30:00+14:00", "9999-12-31 23:59:59.9", "May 5, 2024 3:04 PM", "9" * 400),
    *"\n\r\t;\0\ufeff\u0663\u00b2\u00bd\u2028",
    *("[" * 3000, "(" * 300, "1 " * 40, "x" * 5000),
]
_EXTREME_BYTES = [
    b"\xff" * 4,
    b"\xff\xff\xff\x7f",
    b"\x7f\xff\xff\xff",
    b"\0" * 4,
    b"\0\0\x80\x7f",
    b"\x40\x40",
]
_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    3,
    10**6,
    10**12,
    0.5,
    1e308,
    "",
    "x",
    [],
    [0],
    {},
    {"type": "x", "value": 0},
]


def damaged(content, random):
    if content.startswith(b"\x1f\x8b") and random.random() < 0.8:
        return gzip.compress(damaged(gzip.decompress(content), random), mtime=0)
    if content.startswith(b"PK") and random.random() < 0.9:
        return _with_a_damaged_member(content, random)
    for _ in range(random.choice([1, 1, 2, 5])):
        content = random.choice([_by_bytes, _by_words, _by_words, _by_numbers])(content, random)
    return content


def _by_bytes(content, random):
    at = random.randint(0, min(len(content), random.choice([64, 512, len(content)])))  # headers matter most
    end = at + random.choice([1, 4, 40])
    new = random.choice([*_EXTREME_BYTES, random.randbytes(1), random.randbytes(1), random.randbytes(4)])
    overwritten = content[:at] + new + content[at + len(new) :]
    return random.choice(
        [content[:at], content[:at] + content[end:], content[:end] + content[at:], *[overwritten] * 5]
    )


def _by_words(content, random):
    return _replaced(content, rb'"[\w ]*"|[\w.:/+-]+', CELLS, random)


def _by_numbers(content, random):
    return _replaced(content, rb"[0-9]+", NUMBERS, random)


def _replaced(content, pattern, choices, random):
    """One match replaced, or every so many, which in a table can be a whole column."""
    if not (found := list(re.finditer(pattern, content))):
        return _by_bytes(content, random)
    first, words = (
        random.randrange(min(len(found), random.choice([8, len(found)]))),
        random.sample(choices, 2),
    )
    parts, end = [], 0
    for match in found[first :: random.choice([len(found), len(found), 1, 3, 6, 7])][:_MOST_REPLACED]:
        word = random.choice(words).encode()
        word = word.ljust(len(match[0])) if b"\0" in content[:16] else word  # a header of fixed length
        parts += [content[end : match.start()], word]
        end = match.end()
    return b"".join([*parts, content[end:]])


def _with_a_damaged_member(content, random):
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(result := io.BytesIO(), "w") as new:
        names = old.namelist()
        chosen = random.choice([name for name in names if "sheet1" in name] * 20 + names)
        for name in names:
            new.writestr(
                zipfile.ZipInfo(name), damaged(old.read(name), random) if name == chosen else old.read(name)
            )
    return result.getvalue()


def restructured(path, random, *, is_forged):
    """A valid safetensors file with one field or tensor changed. A forged one has a checksum to match."""
    tensors = safetensors.numpy.load_file(path)
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    if random.random() < 0.4:
        old = tensors.pop(name := random.choice(sorted(tensors)))
        cells, strange = old.ravel(), np.nan if old.dtype.kind == "f" else 10**6
        changes = [cells[1:], cells[:0], old[None], old.T, np.tile(old, 2), np.atleast_1d(old)[..., ::2]]
        changes += [np.atleast_1d(old)[::2], old != 0, (old != 0) * strange, (old != 0) * -7, None]
        if (new := random.choice(changes)) is not None:
            tensors[name] = np.ascontiguousarray(new)
    else:
        tree = json.loads(metadata["model"])
        holder, key = random.choice(list(_places(tree)))
        holder[key] = random.choice([*_VALUES, "DEEP"])
        if random.random() < 0.15:
            del holder[key]
        metadata["model"] = json.dumps(tree).replace('"DEEP"', "[" * 5000 + "]" * 5000)
    if is_forged:
        metadata["checksum"] = model_file._checksum(metadata["model"], tensors)
    return safetensors.numpy.save(tensors, metadata)


def _places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])
