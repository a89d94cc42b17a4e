"""KITTI's files: scans, calibrations, and rows of labels or results."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from mxrepro.dataset.file_stems import stem_key, without_ending
from mxrepro.dataset.rows import TextFile, files_by_stem, split_fields, to_numbers
from mxrepro.dataset.set_lists import read_list_entries
from mxrepro.errors import DataError
from mxrepro.structures.lidar import Boxes3D, Camera, Scan
from mxrepro.utils.files import decode_text, read_bytes
from mxrepro.utils.image_file import read_header

logger = logging.getLogger(__name__)

MAX_POINTS = 4_194_304
MAX_METRES = 10_000
MAX_ROWS = 2000
USUAL_SIZE = (1242, 375)
# Without a calibration, the scanner's forward, left and up become z, -x and -y.
_PLAIN_AXES = np.array([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0.0]])
_MATRICES = {"P2": (3, 4), "R0_rect": (3, 3), "Tr_velo_to_cam": (3, 4)}
_SPELLINGS = {"r_rect": "R0_rect", "tr_velo_cam": "Tr_velo_to_cam"}  # The tracking set's.
_SPELLINGS |= {name.lower(): name for name in _MATRICES}
_COLUMNS = "type, truncation, occlusion, alpha, left, top, right, bottom, h, w, l, x, y, z, heading"
# Each kind of file: its folders, the folder above that in the authors' layout, and its endings.
_KINDS = {
    "calib": (("calib",), "calib", (".txt",)),
    "photo": (("image_2", "images", "image"), "image", (".png", ".jpg", ".jpeg")),
}


def _spellings(names: Iterable[str]) -> Iterator[str]:
    return (way for name in names for way in (name, name.upper(), name.capitalize()))


def _is_calibration(path: Path) -> bool:
    return bool(re.search(r"(?i)\b(P2|tr_velo)", decode_text(TextFile.read(path).content, path)))


def _calibration_folder(scans: Path) -> Path | None:
    """Return the folder beside `scans` that holds their calibrations, whatever it is called."""
    found = []
    for folder in sorted(scans.parent.glob("[!.]*")):
        with suppress(OSError, DataError), os.scandir(folder) as entries:
            files = [Path(entry.path) for entry in islice(entries, 20)]
            texts = [path for path in files if path.suffix.lower() == ".txt"]
            paired = [path for path in texts if (scans / f"{path.stem}.bin").exists()]
            has_own_scans = any(path.with_suffix(".bin").exists() for path in paired)
            if paired and not has_own_scans and _is_calibration(paired[0]):
                found.append(folder)
    if len(found) > 1:
        raise DataError(f"{found[0]} and {found[1]} both hold calibrations; call one calib")
    return found[0] if found else None


def companion(scan: Path, kind: str) -> Path | None:
    """Return a scan's `calib` or `photo` file, from that kind's folder or from its own.

    It needs no index, since `predict` takes single scans.
    """
    names, outer, endings = _KINDS[kind]
    part = Path(os.path.abspath(scan)).parent.parent
    parents = part, part.parent.parent / outer / part.name
    options = (parent / name for parent in parents for name in _spellings(names))
    folder = next(filter(Path.is_dir, options), None)
    if kind == "calib" and not folder:
        folder = _calibration_folder(Path(os.path.abspath(scan)).parent)
    paths = ((folder or scan.parent) / (scan.stem + ending) for ending in _spellings(endings))
    path = next(filter(Path.is_file, paths), None)
    if kind == "calib" and folder and not path:
        raise DataError(f"{scan}: has no {scan.stem}.txt in {folder}; add its calibration")
    if kind == "calib" and path and not folder:  # Beside the scan, a .txt could hold its labels.
        return path if _is_calibration(path) else None
    return path


def read_camera(path: Path, size: tuple[int, int]) -> Camera:
    found = {}
    for number, line in TextFile.read(path).lines():
        key, rest = re.split(r"[\s:,;]+|$", line.lstrip('"'), maxsplit=1)
        name = _SPELLINGS.get(key.strip('"').lower())
        if not name:
            continue
        values = to_numbers(split_fields(rest))
        rows, columns = _MATRICES[name]
        if len(values) != rows * columns:
            raise DataError(
                f"{path}, line {number}: {name} is {rest!r:.60}; give {rows * columns} numbers"
            )
        found[name] = np.reshape(values, (rows, columns))
    missing = [name for name in _MATRICES if name not in found]
    if missing:
        raise DataError(f"{path}: has no line '{missing[0]}: ...'; add it, as in KITTI's files")
    intrinsics = found["P2"][:, :3]
    to_camera = found["R0_rect"] @ found["Tr_velo_to_cam"]
    for name, matrix in {"P2": intrinsics, "R0_rect × Tr_velo_to_cam": to_camera[:, :3]}.items():
        if np.linalg.matrix_rank(matrix) < 3:
            raise DataError(f"{path}: {name} is singular; give the real calibration")
    # Parity (Point-GNN kitti_dataset.py): points move to camera 2's centre, and labels do not.
    to_camera[:, 3] += np.linalg.solve(intrinsics, found["P2"][:, 3])
    return Camera(to_camera, intrinsics, size)


def read_points(path: Path) -> np.ndarray:
    content = read_bytes(path, 16 * MAX_POINTS)
    if len(content) % 16:
        raise DataError(
            f"{path}: its {len(content):,} bytes are not whole points of 16; it is cut short, or "
            "is not float32 x, y, z and reflectance"
        )
    return np.frombuffer(content, "<f4").reshape(-1, 4)


def to_scan(
    name: str, points: np.ndarray, camera: Camera | None = None, photo: Path | None = None
) -> Scan:
    """Move (N, 4) points from the scanner's axes to the camera's, and keep what that sees."""
    if points.ndim != 2 or points.shape[1] != 4 or len(points) > MAX_POINTS:
        raise DataError(
            f"{name}: has shape {points.shape}; give up to {MAX_POINTS:,} rows of x, y, z and "
            "reflectance"
        )
    wrong = np.flatnonzero(~(np.abs(points) < MAX_METRES).all(axis=1))
    if len(wrong):
        raise DataError(
            f"{name}: {len(wrong)} points are NaN, infinite or beyond {MAX_METRES:,} m, such as "
            f"number {wrong[0]}, {points[wrong[0]].tolist()}; remove them"
        )
    if len(points) and not -0.01 <= points[:, 3].min() <= points[:, 3].max() <= 1.01:
        raise DataError(
            f"{name}: its reflectance runs from {points[:, 3].min():g} to {points[:, 3].max():g}; "
            "scale it to between 0 and 1, and give four float32 values for each point"
        )
    matrix = camera.to_camera if camera else _PLAIN_AXES
    moved = np.column_stack([points[:, :3] @ matrix[:, :3].T + matrix[:, 3], points[:, 3]])
    if camera:
        moved = moved[moved[:, 2] > 0.1]
        pixels = camera.project(moved[:, :3])
        moved = moved[((pixels > 0) & (pixels < camera.size)).all(axis=1)]
    return Scan(name, moved.astype(np.float32), camera, photo)


def read_scan(path: Path) -> Scan:
    """Read a `.bin` file, with the calibration and the photo that belong to it."""
    if path.suffix.lower() != ".bin":
        raise DataError(f"{path}: is not a .bin file; give float32 x, y, z and reflectance")
    points = read_points(path)
    calibration = companion(path, "calib")
    photo = companion(path, "photo")
    if not calibration:
        return to_scan(str(path), points)
    size = read_header(photo).upright_size if photo else USUAL_SIZE
    return to_scan(str(path), points, read_camera(calibration, size), photo)


def read_rows(file: TextFile, scored: bool) -> Boxes3D:
    """Read labels or, if `scored`, results, which end in a score."""
    names: list[str] = []
    rows: list[list[float]] = []
    for row in file.rows():
        name, *fields = split_fields(row.text) or [""]
        values = to_numbers(fields)
        if len(values) not in (14 + scored, 15) or to_numbers([name]):
            raise row.unreadable(f"a row is {_COLUMNS}{', score' if scored else ''}")
        if len(rows) == MAX_ROWS:
            raise DataError(f"{row.where}: is past the limit of {MAX_ROWS} rows; keep the best")
        names.append(name)
        rows.append([*values, 1][:15])
    table = np.reshape(rows, (-1, 15))
    boxes = table[:, [10, 11, 12, 9, 7, 8, 13]]
    return Boxes3D(np.array(names, object), boxes, table[:, 3:7], *table[:, [2, 14, 0, 1]].T)


def format_rows(found: Boxes3D, scored: bool = True) -> str:
    columns = [found.alpha, found.xyxy, found.boxes[:, [4, 5, 3, 0, 1, 2, 6]]]
    table = np.column_stack([*columns, found.scores] if scored else columns)
    rows = zip(found.names, found.truncation, found.occlusion, table, strict=True)
    return "".join(
        f"{'_'.join(name.split())} {cut:g} {hidden:g} {' '.join(f'{v:.6f}' for v in values)}\n"
        for name, cut, hidden, values in rows
    )


def read_frames(
    truth: Path, results: Path, image_set: Path | None = None
) -> tuple[list[Boxes3D], list[Boxes3D]]:
    """Return the labels and the results of the frames that `image_set` lists, or else of all."""
    labels = files_by_stem(truth)
    found = files_by_stem(results)
    names = list(labels)
    if image_set:
        entries = read_list_entries(image_set, labels.keys())
        names = list(dict.fromkeys(stem_key(without_ending(Path(text).name)) for text in entries))
    for name in [*found, *names]:
        if name not in labels:
            source = found[name].source if name in found else f"{image_set}: {name!r:.80}"
            raise DataError(f"{source}: has no label file in {truth}; give the labels of this set")
    truths = [read_rows(labels[name], scored=False) for name in names]
    rows = [read_rows(found.get(name, TextFile("", name, b"")), scored=True) for name in names]
    missing = [name for name in names if name not in found]
    if missing:
        count = f"{len(missing)} of {len(names)} frames are missing a results file"
        if not image_set or len(missing) == len(names):
            raise DataError(
                f"{results}: {count}, such as {missing[0]}; give the list of the frames that were "
                "tested, as in --image-set ImageSets/val.txt"
            )
        logger.warning("%s, such as %s, and count as no detections", count, missing[0])
    return truths, rows
