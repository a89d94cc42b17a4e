"""Generated LiDAR scenes in KITTI's format, for the demo and for tests."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from mxrepro.bbox.box3d import box_corners, turned
from mxrepro.dataset.kitti_files import format_rows
from mxrepro.structures.lidar import Boxes3D, Camera, Scan

_AXES = np.array([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0]])
_CAMERA = Camera(_AXES, np.array([[500, 0, 480], [0, 500, 100], [0, 0, 1]]), (960, 300))
_GROUND = 1.7


def _rays() -> np.ndarray:
    across, down = np.meshgrid(np.linspace(-0.9, 0.9, 130), np.linspace(-0.03, 0.3, 20))
    return np.column_stack([across.ravel(), down.ravel(), np.ones(across.size)])


def _distances(rays: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return how far along each ray a box is hit, or infinity."""
    origin = turned(-box[:3], -box[6])
    ways = turned(rays, -box[6]) + 1e-12
    slabs = (np.array([[[-0.5, -1, -0.5]], [[0.5, 0, 0.5]]]) * box[3:6] - origin) / ways
    enters = slabs.min(axis=0).max(axis=1)
    leaves = slabs.max(axis=0).min(axis=1)
    return np.where(enters < leaves, enters, np.inf)


def street_scan(rng: np.random.RandomState) -> tuple[Scan, np.ndarray]:
    """Return a scan of three cars beside a post, and the cars' boxes."""
    bearings = rng.permutation([-0.6, -0.2, 0.2, 0.6]) + rng.uniform(-0.05, 0.05, 4)
    depths = rng.uniform(9, 17, 4)
    sizes = np.array([(3.9, 1.5, 1.6)] * 3 + [(0.5, 3, 0.5)]) * rng.uniform(0.96, 1.04, (4, 3))
    headings = rng.choice([0, np.pi / 2], 4) + rng.uniform(-0.5, 0.5, 4)
    boxes = np.column_stack([bearings * depths, np.full(4, _GROUND), depths, sizes, headings])
    rays = _rays()
    ground = np.where(rays[:, 1] > 0, _GROUND / rays[:, 1], np.inf)
    reach = np.min([ground, *(_distances(rays, box) for box in boxes)], axis=0)
    xyz = rays[reach < 22] * reach[reach < 22, None]
    points = np.column_stack([rng.normal(xyz, 0.01), rng.uniform(size=len(xyz))])
    return Scan("street", points, _CAMERA), boxes[:3]


def write_streets(root: Path, counts: Mapping[str, int], seed: int = 0) -> None:
    """Write `<root>/training`, and a list of new frames for each entry of `counts`."""
    folders = {
        name: root / "training" / name for name in ("velodyne", "calib", "label_2", "image_2")
    }
    for folder in [*folders.values(), root / "ImageSets"]:
        folder.mkdir(parents=True, exist_ok=True)
    matrices = {
        "P2": np.pad(_CAMERA.intrinsics, ((0, 0), (0, 1))),
        "R0_rect": np.eye(3),
        "Tr_velo_to_cam": _AXES,
    }
    calibration = "".join(f"{name}: {' '.join(map(str, m.flat))}\n" for name, m in matrices.items())
    rng = np.random.RandomState(seed)
    numbers = iter(range(sum(counts.values())))
    for name, count in counts.items():
        ids = [f"{next(numbers):06d}" for _ in range(count)]
        (root / f"ImageSets/{name}.txt").write_text("".join(f"{i}\n" for i in ids))
        for identifier in ids:
            scan, cars = street_scan(rng)
            points = scan.points
            photo = np.zeros(_CAMERA.size[::-1], np.uint8)
            photo[tuple(_CAMERA.project(points[:, :3]).astype(int).T[::-1])] = 255
            Image.fromarray(photo).save(folders["image_2"] / f"{identifier}.png")
            points[:, :3] = points[:, :3] @ _AXES[:, :3]
            points.astype("<f4").tofile(folders["velodyne"] / f"{identifier}.bin")
            (folders["calib"] / f"{identifier}.txt").write_text(calibration)
            xyxy = _CAMERA.bounds(box_corners(cars)).clip(0, _CAMERA.size * 2)
            rows = Boxes3D.found(["Car"] * 3, cars, xyxy, np.ones(3))
            rows = replace(rows, truncation=np.zeros(3), occlusion=np.zeros(3))
            (folders["label_2"] / f"{identifier}.txt").write_text(format_rows(rows, scored=False))
