"""The saved file: a ZIP archive of one JSON document and NumPy arrays, each with a CRC-32."""

import io
import json
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

FORMAT, VERSION = "bayesbandit", 2
DOCUMENT = "bandit.json"
LARGEST_FILE = 2**33  # bytes: twice the state of the largest regression, with its prior
DRAFT_NAME = 48  # characters of the file's name in its draft's: a name may have only 255 bytes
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
    """Write a file so that its owner stays, and a crash leaves the old one or the new one."""
    size = sum(np.asarray(array).nbytes for array in arrays.values())
    if size > LARGEST_FILE:
        raise ValueError(f"The state has {size:,} bytes, past the limit of {LARGEST_FILE:,}.")
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: its folder does not exist.")
    draft = target.with_name(f".{target.name[:DRAFT_NAME]}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as file:
            replaceable = not target.exists() or _copy_access(target, draft)
            with zipfile.ZipFile(file, "w") as archive:
                header = {"format": FORMAT, "version": VERSION, "arrays": list(arrays)}
                archive.writestr(DOCUMENT, json.dumps(header | dict(document)))
                for i, array in enumerate(arrays.values()):
                    with archive.open(f"{i}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        if replaceable:
            draft.replace(target)
        else:
            _overwrite(target, draft)
    finally:
        draft.unlink(missing_ok=True)
    # The new name should reach the disk too, but Windows and some network drives cannot be asked.
    with suppress(OSError):
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _copy_access(target: Path, draft: Path) -> bool:
    """Give the draft the target's mode, group and owner, and tell whether it now has that owner."""
    old = target.stat()
    shutil.copymode(target, draft)
    if os.name == "posix":
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):  # only root may give a file away
                os.chown(draft, owner, group)
    return draft.stat().st_uid == old.st_uid


def _overwrite(target: Path, draft: Path) -> None:
    """Write into another user's file. If that stops halfway, the new file is left beside it."""
    with target.open("r+b") as file:
        whole = draft.replace(draft.with_suffix(".new"))
        with whole.open("rb") as source:
            shutil.copyfileobj(source, file)
        file.truncate()
        os.fsync(file.fileno())
    whole.unlink()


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
