import bz2
import errno
import gzip
import hashlib
import io
import lzma
import subprocess
import sys

import pytest

from phyloq.core.errors import InputError
from phyloq.io import text

CONTENT = "São Paulo\n".encode()


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_files_and_pipes_give_the_same_text_and_digest_however_compressed(save, monkeypatch, compress):
    path = save(compress(CONTENT))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(compress(CONTENT))))
    with text.recording() as digests:
        assert text.read_text(path) == text.read_text("-") == "São Paulo\n"
    assert digests == dict.fromkeys([str(path), "-"], hashlib.sha256(CONTENT).hexdigest())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nSão".encode("cp1252"), "line 2: this is not UTF-8.*Save the file again"),
        ("a,b".encode("utf-16"), "not UTF-8"),
        ("a,b".encode("utf-16-le"), "not UTF-8"),
        (b" \n", "is empty"),
        (gzip.compress(CONTENT)[:-9], "damaged archive"),
        (lzma.compress(CONTENT)[:-9], "damaged archive"),
    ],
)
def test_what_is_not_text_is_refused(save, content, message):
    with pytest.raises(InputError, match=message):
        text.read_text(save(content))


def test_an_archive_stops_unpacking_at_the_size_limit(save, monkeypatch):
    monkeypatch.setattr(text, "MAX_BYTES", 10_000)
    with pytest.raises(InputError, match="more than the limit"):
        text.read_text(save(gzip.compress(b"A" * 20_000)))


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    for path in (tmp_path / "absent", tmp_path):
        with pytest.raises(InputError, match=f"Cannot read {path}"):
            text.read_text(path)


def test_a_failed_write_leaves_the_old_file_alone(save):
    path = save("old")
    with pytest.raises(ZeroDivisionError):
        text.write_pieces(path, (str(1 / number) for number in (1, 0)))
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_a_full_disk_does_not_send_the_user_to_another_prefix(tmp_path):
    with pytest.raises(InputError, match="Free some space"), text.replacing(tmp_path / "p"):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_stem():
    assert [text.stem(name) for name in ("x/a.b.fasta.xz", "a.nwk", "a")] == ["a.b", "a", "a"]


def test_readers_import_nothing_slow():
    code = (
        "import sys, phyloq.io.alignments, phyloq.io.trees, phyloq.io.matching, phyloq.io.matrices, "
        "phyloq.io.partitions, phyloq.io.dates; print({'numba', 'scipy', 'xopen'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
