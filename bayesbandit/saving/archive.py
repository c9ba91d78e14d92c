"""The saved file: a ZIP archive of one JSON document and NumPy arrays, each with a CRC-32."""

import io
import json
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

FORMAT, VERSION = "bayesbandit", 2
DOCUMENT = "bandit.json"
LARGEST_FILE = 2**33  # bytes: twice the state of the largest regression, with its prior
# What reading a damaged archive, document or array may raise.
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    KeyError,
    TypeError,
    ValueError,
    EOFError,
    OSError,
    RuntimeError,
)


def write(
    path: str | os.PathLike[str], document: Mapping[str, object], arrays: Mapping[str, ArrayLike]
) -> None:
    """Write a file so that a crash at any moment leaves the old one or the new one."""
    size = sum(np.asarray(array).nbytes for array in arrays.values())
    if size > LARGEST_FILE:
        raise ValueError(f"The state has {size:,} bytes, past the limit of {LARGEST_FILE:,}.")
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: its folder does not exist.")
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            with zipfile.ZipFile(file, "w") as archive:
                header = {"format": FORMAT, "version": VERSION, "arrays": list(arrays)}
                archive.writestr(DOCUMENT, json.dumps(header | dict(document)))
                for i, array in enumerate(arrays.values()):
                    with archive.open(f"{i}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    if os.name == "posix":  # the new name must reach the disk too
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the document and the arrays, or raise a ValueError that says what is wrong."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                size = sum(member.file_size for member in archive.infolist())
                if size <= LARGEST_FILE:
                    document = json.loads(archive.read(DOCUMENT))
                    if document["format"] != FORMAT:
                        raise ValueError(f"its format is {document['format']!r}")
                    if document["version"] in range(1, VERSION + 1):
                        return document, _arrays(archive, document["arrays"])
        except DAMAGE as error:
            raise ValueError(f"{path} is damaged, or is not a saved bandit ({error}).") from error
    if size > LARGEST_FILE:
        raise ValueError(f"{path} holds {size:,} bytes, past the limit of {LARGEST_FILE:,}.")
    raise ValueError(
        f"{path} is in format {document['version']!r}, and this release reads formats up to "
        f"{VERSION}. If a newer release wrote it, upgrade bayesbandit."
    )


def _arrays(archive: zipfile.ZipFile, names: list[str]) -> dict[str, np.ndarray]:
    # A member's checksum is verified only if it is read to its end.
    members = {name: f"{i}.npy" for i, name in enumerate(names)}
    return {
        name: np.load(io.BytesIO(archive.read(member)), allow_pickle=False)
        for name, member in members.items()
    }
