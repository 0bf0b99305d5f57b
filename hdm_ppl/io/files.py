"""Reading with errors that name the file, and writing that never leaves half of one."""

import csv
import os
import threading
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, count, filterfalse
from pathlib import Path

import numpy as np

_ROWS_AT_ONCE = 4096


@contextmanager
def reading(path: str | Path, most_bytes: int) -> Iterator[bytes]:
    try:
        if Path(path).stat().st_size > most_bytes:
            raise ValueError(f"it is larger than {most_bytes // 2**20} MiB")
        yield Path(path).read_bytes()
    except UnicodeDecodeError:
        raise ValueError(f"{path}: it is not UTF-8 text; save it in UTF-8") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None


def as_text(data: bytes) -> str:
    if "\0" in (text := data.decode("utf-8-sig")):
        raise ValueError("it is not UTF-8 text; save it in UTF-8")
    return text


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` once it is whole."""
    draft = Path(path).with_name(f".{os.getpid()}-{threading.get_ident()}.part")
    try:
        yield draft
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def write_text(path: str | Path, text: str | Iterable[str]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        file.writelines([text] if isinstance(text, str) else text)


def formatted_rows(head: str, row: str, *blocks: np.ndarray) -> Iterator[str]:
    """The head, then the blocks side by side, each row through a % template."""
    yield head + "\n"
    for start in range(0, len(blocks[0]), _ROWS_AT_ONCE):
        rows = np.column_stack([block[start : start + _ROWS_AT_ONCE] for block in blocks])
        yield (row + "\n") * len(rows) % tuple(rows.ravel().tolist())


def folded(name: str) -> str:
    """Equal for names that some file system takes for the same."""
    return unicodedata.normalize("NFC", name).casefold()


def first_free(name: str, is_taken: Callable[[str], bool]) -> str:
    """The name itself, or else name-2, name-3, and so on."""
    return next(filterfalse(is_taken, chain([name], (f"{name}-{copy}" for copy in count(2)))))


def _files_below(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Corpora are often put together from links, so it follows those, once."""
    if (real := folder.resolve()) not in visited:
        visited.add(real)
        for entry in sorted(folder.iterdir()):
            if not entry.name.startswith("."):
                yield from _files_below(entry, visited) if entry.is_dir() else [entry]


def files_in(places: Iterable[Path], suffixes: Collection[str]) -> list[Path]:
    """Those in and below the places that are folders, and those beside the places that are files."""
    folders = {
        path if path.is_dir() else path.parent: path.is_dir() for path in sorted(places, key=Path.is_dir)
    }
    visited: set[Path] = set()
    found = (_files_below(one, visited) if deep else one.glob("[!.]*") for one, deep in folders.items())
    files = {os.path.abspath(file): file for file in chain(*found) if file.suffix.lower() in suffixes}
    return list(files.values())


def find_files(paths: Iterable[Path], suffixes: Collection[str]) -> list[Path]:
    """Each file once. A folder means those with the suffixes in it and below it, but for hidden ones."""
    found: dict[str, Path] = {}
    for path in paths:
        files = [path]
        if path.is_dir():
            files = [file for file in _files_below(path, set()) if file.suffix.lower() in suffixes]
            if not files:
                raise ValueError(f"{path} holds no file that ends in {', '.join(sorted(suffixes))}")
        for file in files:
            found.setdefault(os.path.abspath(file), file)
    return list(found.values())
