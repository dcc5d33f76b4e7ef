"""Tells by a file's first bytes what it is, so that one that is not text is refused by name."""

import contextlib
import gzip
import re
import zlib
from pathlib import Path

from multi_component.errors import UserError

PARQUET, ZIP, OFFICE = "a Parquet file", "a zip archive", "an Office document"
_GZIP = "a gzip file"
_SIGNATURES = {
    PARQUET: rb"PAR1[\x00-\x1f]",
    ZIP: rb"PK(\x03\x04|\x05\x06)",
    OFFICE: rb"\xd0\xcf\x11\xe0",
    _GZIP: rb"\x1f\x8b",
    "a bzip2 archive": rb"BZh\d1AY",
    "an xz archive": rb"\xfd7zXZ",
    "a Zstandard archive": rb"\x28\xb5\x2f\xfd",
    "a 7-Zip archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a",
    "a tar archive": rb".{257}ustar[\0 ][0 ][0\0]",
    "an Arrow or Feather file": rb"ARROW1\0|FEA1\0",
    "an Avro file": rb"Obj\x01",
    "an ORC file": rb"ORC[\x00-\x08\x11]",
    "an HDF5 file": rb"\x89HDF",
    "a NumPy array": rb"\x93NUMPY",
    "a Python pickle": rb"\x80[\x04\x05]\x95",
    "an SQLite database": rb"SQLite format 3\0",
    "an SPSS file": rb"\$FL[23]@",
    "a Stata file": rb"<stata_dta>",
    "a PDF document": rb"%PDF-",
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a",
    "an HTML or XML document": rb"(\xef\xbb\xbf)?\s*<(?i:\?xml|!doctype|html|table)[\s>]",
}
_BYTE_ORDER_MARKS = (b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff")


def kind(path: Path) -> str | None:
    """`PARQUET`, `ZIP`, `OFFICE` or None, which may be text. Every other kind is refused."""
    start = _first_bytes(path, unzipped=False)
    is_packed = path.suffix.lower() == ".gz" and _kind_of(start) == _GZIP
    found = _kind_of(_first_bytes(path, unzipped=True) if is_packed else start)
    if found and is_packed:
        raise UserError(f"{path} is {found} inside a gzip: unpack it first.")
    if found == _GZIP:
        raise UserError(f"{path} is {found}: end its name with .gz, as in table.csv.gz.")
    if found not in (None, PARQUET, ZIP, OFFICE):
        raise refusal(path, str(found))
    return found


def is_parquet(path: Path) -> bool:
    return _kind_of(_first_bytes(path, unzipped=False)) == PARQUET


def has_control_bytes(path: Path) -> bool:
    """Whether it starts as no text does, be it in UTF-16."""
    start = _first_bytes(path, unzipped=path.suffix.lower() == ".gz")
    return not start.startswith(_BYTE_ORDER_MARKS) and bool(re.search(rb"[\1-\10\16-\31]", start))


def refusal(path: Path, what: str) -> UserError:
    first = "Unpack it, and give" if what.endswith("archive") else "Save its rows as"
    return UserError(f"{path} is {what}. {first} CSV, Excel (.xlsx), Parquet or JSON Lines.")


def _kind_of(start: bytes) -> str | None:
    return next((name for name, sign in _SIGNATURES.items() if re.match(sign, start, re.S)), None)


def _first_bytes(path: Path, unzipped: bool) -> bytes:
    # The reading of the text reports a damaged gzip, with its line.
    with (
        contextlib.suppress(EOFError, zlib.error, gzip.BadGzipFile),
        gzip.open(path) if unzipped else path.open("rb") as file,
    ):
        return file.read(512)
    return b""
