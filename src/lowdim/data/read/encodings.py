"""The character encoding of a text file, from one call of chardet."""

import chardet

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
# GB18030, cp932 and cp949 are the supersets of GBK, Shift-JIS and EUC-KR.
_LEGACY = ("cp1252", "cp1250", "cp1251", "koi8-r", "gb18030", "big5", "cp932", "cp949")
# chardet has no parameter for a prior. These words outweigh one or two accents, but not another script.
_WESTERN_PRIOR = b"de la que en les des the and"
_SEPARATORS_TO_SPACES = bytes.maketrans(bytes(range(0x21, 0x40)), b" " * 0x1F)


def detect_encoding(sample: bytes, fitted_encoding: str | None) -> str | None:
    """None for binary data. `fitted_encoding`, which a fit was given, is then the only legacy candidate."""
    legacy = (fitted_encoding,) if fitted_encoding else _LEGACY
    text = _select_words(sample)
    return chardet.detect(
        text, max_bytes=len(text), include_encodings=(*_UNICODE, *legacy), no_match_encoding=legacy[0]
    )["encoding"]


def _select_words(sample: bytes) -> bytes:
    """The distinct non-ASCII words: chardet's models are of prose, and a table's digits drown them out."""
    if b"\0" in sample:  # UTF-16 or binary data cannot be split at single bytes
        return sample
    lines = b" ".join(line for line in sample.splitlines() if not line.isascii())
    words = dict.fromkeys(lines.translate(_SEPARATORS_TO_SPACES).split())
    return (
        b" ".join([_WESTERN_PRIOR, *(word for word in words if not word.isascii())])
        + b" " * sample[-1:].isascii()
    )
