import hashlib
import io
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from theotune_workers.tasks.downloads import DataError, Published, obtain

FILES = {"train": b"one two three\n" * 500, "test": b"four five\n" * 500}
TEXTS = {name: content.decode() for name, content in FILES.items()}


def md5(content):
    return hashlib.md5(content).hexdigest()


def packed(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


ARCHIVE = packed({f"words/{name}": content for name, content in FILES.items()} | {"../escaped": b"!"})


def parse(content):
    if not content.endswith(b"\n"):
        raise ValueError("cut short")
    return content.decode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.lstrip("/")
        self.server.requests.append(name)
        content = (FILES | {"words.tar.gz": ARCHIVE})[name]
        mishap = self.server.mishaps.pop(0) if self.server.mishaps else None
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write({None: content, "cut": content[:50], "garbled": content[::-1]}[mishap])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.mishaps = [], []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("THEOTUNE_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("THEOTUNE_DATA_MIRROR", raising=False)
    return tmp_path / "data" / "words"


@pytest.fixture
def singly(server):
    checksums = {name: md5(content) for name, content in FILES.items()}
    return Published("words", checksums, f"http://127.0.0.1:{server.server_port}")


@pytest.fixture
def archived(singly):
    return replace(singly, archive=("words.tar.gz", md5(ARCHIVE)))


@pytest.fixture(params=["singly", "archived"])
def published(request):
    return request.getfixturevalue(request.param)


def fill(folder, **files):
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def go_offline(server):
    server.shutdown()
    server.server_close()


def test_downloads_once_with_a_progress_bar(published, server, capsys):
    found = obtain(published, parse)
    assert (found.contents, found.official) == (TEXTS, True)
    assert "100%" in capsys.readouterr().err
    go_offline(server)
    assert obtain(published, parse) == found


def test_workers_that_start_together_download_once(published, server):
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda _: obtain(published, parse).contents, range(6)))
    assert results == [TEXTS] * 6
    assert server.requests == (["words.tar.gz"] if published.archive else list(FILES))


@pytest.mark.parametrize("mishap", ["cut", "garbled"])
def test_a_bad_transfer_is_tried_again(published, server, mishap):
    server.mishaps = [mishap]
    assert obtain(published, parse).contents == TEXTS


def test_a_wrong_checksum_leaves_nothing_that_passes_for_data(singly, server, folder):
    server.mishaps = ["garbled"] * 2
    with pytest.raises(DataError, match="MD5"):
        obtain(singly, parse)
    assert not (folder / "train").exists()
    assert obtain(singly, parse).official


@pytest.mark.parametrize(
    "damaged", [b"", FILES["train"][:100], FILES["train"][:14], FILES["train"].replace(b"two", b"twe", 1)]
)
def test_a_downloaded_file_that_is_damaged_later_is_restored(published, folder, damaged):
    obtain(published, parse)
    (folder / "train").write_bytes(damaged)
    found = obtain(published, parse)
    assert (found.contents, found.official) == (TEXTS, True)
    assert (folder / "train.damaged").read_bytes() == damaged


def test_a_truncated_copy_from_elsewhere_is_completed(published, folder):
    fill(folder, train=FILES["train"], test=FILES["test"][:25])
    assert obtain(published, parse).contents == TEXTS


def test_a_truncated_archive_is_fetched_again(archived, folder):
    fill(folder.parent, **{"words.tar.gz": ARCHIVE[:50]})
    assert obtain(archived, parse).contents == TEXTS


def test_only_the_listed_files_leave_an_archive(archived, tmp_path):
    obtain(archived, parse)
    assert not list(tmp_path.rglob("escaped"))


def test_offline_the_error_names_the_file_and_its_place_and_that_advice_works(published, server, folder):
    go_offline(server)
    wanted, place = ({"words.tar.gz": ARCHIVE}, folder.parent) if published.archive else (FILES, folder)
    with pytest.raises(DataError) as caught:
        obtain(published, parse)
    assert f" in {place}," in str(caught.value)
    for name, content in wanted.items():
        assert f"{published.address}/{name}" in str(caught.value)
        (place / name).write_bytes(content)
    assert obtain(published, parse).official


def test_a_subset_is_read_as_it_is_and_is_not_official(published, server, folder):
    fill(folder, train=b"one\n", test=FILES["test"])
    found = obtain(published, parse)
    assert (found.contents["train"], found.official) == ("one\n", False)
    assert server.requests == []
    assert sorted(path.name for path in folder.iterdir()) == ["test", "train"]


def test_a_damaged_subset_is_never_mixed_with_the_published_set(published, server, folder):
    fill(folder, train=b"one\n", test=b"fo")
    with pytest.raises(DataError, match=r"words/test is damaged \(cut short\)"):
        obtain(published, parse)
    assert server.requests == []


def test_a_mirror_replaces_the_address(published, monkeypatch):
    monkeypatch.setenv("THEOTUNE_DATA_MIRROR", published.address + "/")
    assert obtain(replace(published, address=published.address + "/elsewhere"), parse).official
