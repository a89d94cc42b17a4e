import hashlib
import io
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tests.helpers import write
from tools import prepare_voc

MEMBER = "VOCdevkit/VOC2007/ImageSets/Main/test.txt"


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serve an archive on loopback as the only official one; return the flags that fetch it."""
    server = HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    )
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def call(member=MEMBER):
        with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as tar:
            info = tarfile.TarInfo(member)
            info.size = 7
            tar.addfile(info, io.BytesIO(b"000001\n"))
        write(tmp_path / "site/voc2007/a.tar", content.getvalue())
        sums = {"2007": {"a.tar": hashlib.sha1(content.getvalue()).hexdigest()}}
        monkeypatch.setattr(prepare_voc, "ARCHIVES", sums)
        return [
            "--out",
            str(tmp_path / "data"),
            "--mirror",
            f"http://127.0.0.1:{server.server_port}",
        ]

    yield call
    server.shutdown()
    server.server_close()


def test_downloads_once_and_keeps_edited_files(publish, tmp_path):
    flags, unpacked = publish(), tmp_path / "data" / MEMBER
    assert prepare_voc.main(flags) == 0 and unpacked.read_text() == "000001\n"
    (tmp_path / "site/voc2007/a.tar").unlink()
    unpacked.write_text("mine")
    assert prepare_voc.main(flags) == 0 and unpacked.read_text() == "mine"


@pytest.mark.parametrize("damaged", ["site/voc2007/a.tar", "data/a.tar"])
def test_a_wrong_sum_is_refused(publish, tmp_path, capsys, damaged):
    flags = publish()
    write(tmp_path / damaged, "junk")
    assert prepare_voc.main(flags) == 1 and "its SHA-1 is" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["a.tar"] * damaged.startswith(
        "data"
    )


def test_a_failed_download_says_what_to_do(publish, tmp_path, capsys):
    flags = publish()
    (tmp_path / "site/voc2007/a.tar").unlink()
    assert prepare_voc.main(flags) == 1 and "--mirror" in capsys.readouterr().err


def test_nothing_is_unpacked_outside_the_devkit(publish, tmp_path):
    assert prepare_voc.main(publish("VOCdevkit/../../escaped")) == 1
    assert not (tmp_path / "escaped").exists()
