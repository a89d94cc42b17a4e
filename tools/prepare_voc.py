"""Unpack the official PASCAL VOC archives, downloading any that are not at hand."""

import argparse
import hashlib
import http.client
import shutil
import sys
import tarfile
import urllib.request
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from mxrepro.errors import DataError, MxreproError
from mxrepro.utils.console import progress
from mxrepro.utils.files import MEGABYTE, atomic_write, open_regular

OFFICIAL = "https://thor.robots.ox.ac.uk/pascal/VOC"
# The SHA-1 sums are those that GluonCV lists.
ARCHIVES = {
    "2007": {
        "VOCtrainval_06-Nov-2007.tar": "34ed68851bce2a36e2a223fa52c661d592c66b3c",
        "VOCtest_06-Nov-2007.tar": "41a8d6e12baa5ab18ee7f8f8029b9e11805b4ef1",
    },
    "2012": {"VOCtrainval_11-May-2012.tar": "4e443f8a2eca6b1dac8a6c57641b67dd40621a49"},
}
MAX_MEGABYTES = 4096


def _require_sum(found: str, expected: str, source: object, fix: str) -> None:
    if found != expected:
        raise DataError(f"{source}: its SHA-1 is {found}, not {expected}; {fix}")


def verify(archive: Path, sha1: str) -> None:
    digest = hashlib.sha1()
    with open_regular(archive) as file:
        while chunk := file.read(MEGABYTE):
            digest.update(chunk)
    _require_sum(digest.hexdigest(), sha1, archive, "remove it, and it is downloaded again")


def download(url: str, archive: Path, sha1: str) -> None:
    """Leave `archive` whole and right, or absent."""
    fix = f"try again, give a --mirror, or put the file in {archive.parent} yourself"
    digest = hashlib.sha1()
    archive.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(archive) as file:
        try:
            with urllib.request.urlopen(url, timeout=60) as response:
                megabytes = int(response.headers.get("Content-Length", 0)) // MEGABYTE
                for _ in progress(range(MAX_MEGABYTES), f"{archive.name}, MB", megabytes):
                    if not (chunk := response.read(MEGABYTE)):
                        break
                    digest.update(chunk)
                    file.write(chunk)
        except (OSError, ValueError, http.client.HTTPException) as cause:
            raise DataError(f"{url}: cannot download ({cause}); {fix}") from cause
        _require_sum(digest.hexdigest(), sha1, url, fix)


def unpack(archive: Path, out: Path) -> None:
    """Add the archive's files to `out`. One that is there already, perhaps edited, is kept."""
    with tarfile.open(archive) as tar:
        members = [member for member in tar if member.isfile()]
        for member in progress(members, "unpacking", len(members)):
            parts = PurePosixPath(member.name).parts
            if parts[0] != "VOCdevkit" or ".." in parts:
                raise DataError(f"{archive}: holds {member.name}, which is outside VOCdevkit")
            target = out.joinpath(*parts)
            if not target.exists() and (source := tar.extractfile(member)):
                target.parent.mkdir(parents=True, exist_ok=True)
                partial = target.with_name(".partial")
                with open(partial, "wb") as file:
                    shutil.copyfileobj(source, file)
                partial.rename(target)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("data"), help="gets VOCdevkit (data)")
    parser.add_argument("--archives", type=Path, help="folder of the .tar files (as --out)")
    parser.add_argument("--years", nargs="+", choices=ARCHIVES, default=["2007"])
    parser.add_argument("--mirror", default=OFFICIAL, help="holds voc<year>/<archive>")
    args = parser.parse_args(argv)
    try:
        for year in args.years:
            for name, sha1 in ARCHIVES[year].items():
                archive = (args.archives or args.out) / name
                if archive.exists():
                    verify(archive, sha1)
                else:
                    download(f"{args.mirror.rstrip('/')}/voc{year}/{name}", archive, sha1)
                unpack(archive, args.out)
                print(f"{name}: checked and unpacked into {args.out / 'VOCdevkit'}")
    except (MxreproError, OSError) as error:
        print(f"prepare_voc: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
