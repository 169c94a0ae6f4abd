"""Knows the binary formats that people have in place of text, and what to do with each."""

from __future__ import annotations

import functools
import re

from shardmill import messages
from shardmill.errors import DataError

_TO_PARQUET = "and save it as Parquet"
_NAME_IN_A_TABLE = "List such files in a table, and read them with a `bytes` feature that has a `path`"
_FOREIGN = {
    rb"PK\x03\x04.*(xl/|\[Content_Types|opendocument)|\xd0\xcf\x11\xe0": "a spreadsheet workbook. Save it as CSV",
    rb"PK\x03\x04": "a zip archive. Unpack it",
    rb".{257}ustar\0?[0 ]": "a tar archive. Unpack it",
    rb"7z\xbc\xaf\x27\x1c": "a 7-Zip archive. Unpack it",
    rb"Rar!\x1a\x07": "a RAR archive. Unpack it",
    rb"\x04\x22\x4d\x18": "compressed with LZ4. Decompress it",
    rb"\xff\x06\0\0sNaPpY|\x82SNAPPY\0": "compressed with Snappy. Decompress it",
    rb"PAR1\x15": "a Parquet file. Use `format: parquet`",
    rb"\x93NUMPY": "a NumPy file. Use `format: numpy`",
    rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|II\*\0|MM\0\*": "an image. Use `format: images`",
    rb"ARROW1\0\0|FEA1\0|\xff{4}...\0.\0\0\0": "an Arrow or Feather file. Use `format: arrow`",
    rb"ORC.{0,200}[\0-\x08]": "an ORC file. Use `format: orc`",
    rb"Obj\x01": "an Avro file. Use `format: avro`",
    rb"SQLite format 3\0": "an SQLite database. Export a table as CSV",
    rb".{8}DUCK.\0\0\0": "a DuckDB database. Export a table as Parquet",
    rb"\x80[\x02-\x05]": "a Python pickle. Load it yourself, and save it as Parquet or with numpy.savez",
    rb'...\0{5}\{"': "a safetensors file. Convert it with safetensors and numpy.savez",
    rb"MATLAB \d\.\d MAT-file": "a MATLAB file. Convert it with scipy.io.loadmat and numpy.savez",
    rb"\x89HDF": "an HDF5 file. Convert it with h5py and numpy.savez",
    rb"CDF[\x01\x02\x05]": "a NetCDF file. Convert it with xarray and numpy.savez",
    rb"(RDX\d\n)?X\n\0\0\0": "an R data file. Export it as CSV",
    rb"\$FL[23]@\(#\)": f"an SPSS file. Read it with pandas.read_spss, {_TO_PARQUET}",
    rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\0": f"a Stata file. Read it with pandas.read_stata, {_TO_PARQUET}",
    rb"\0{12}\xc2\xea\x81\x60": f"a SAS file. Read it with pandas.read_sas, {_TO_PARQUET}",
    rb"%PDF-\d": f"a PDF. {_NAME_IN_A_TABLE}",
    rb"RIFF....(WAVE|AVI )|fLaC[\0\x80]|OggS\0|ID3[\x02-\x04]|\0\0\0.ftyp": f"audio or video. {_NAME_IN_A_TABLE}",
    rb"version https://git-lfs\.github\.com/spec/v1\n": "a Git LFS pointer, and not the data. Run `git lfs pull`",
}


@functools.cache
def _compiled() -> list[tuple[re.Pattern[bytes], str]]:
    return [(re.compile(signature, re.DOTALL), advice) for signature, advice in _FOREIGN.items()]


def refuse_foreign(path: str, head: bytes) -> None:
    """Says what to do with a well-known kind of file that is not text."""
    for signature, advice in _compiled():
        if signature.match(head, 0, 4096):
            raise DataError(f"{messages.path(path)} is {advice}.")
