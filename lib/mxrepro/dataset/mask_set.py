"""What the sets of pictures with a truth for each pixel share."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from mxrepro.dataset.imdb import IMDB, repeats
from mxrepro.dataset.mask_file import Mask, read_mask
from mxrepro.dataset.mask_folder import MaskFolder
from mxrepro.errors import DataError
from mxrepro.structures import BACKGROUND, Sample
from mxrepro.utils.picture_file import read_header, read_picture, verify_picture


class _Fitted(NamedTuple):
    truth: np.ndarray
    upright: bool
    doubts: list[str]


def same_shape(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Tell whether one size is the other scaled, give or take 1% and the rounding of its sides."""
    (a, b), (c, d) = sorted([first, second], key=sum)
    return abs(a * d - b * c) <= 0.01 * a * d + max(c, d)


class MaskSet(IMDB):
    """Its samples are `Sample`s whose truth is (H, W) uint8, 0 to 255, at the picture's size.

    `image_set` is a folder's name, `.` for everything, or the path of a `.txt` list of ids.
    """

    truth_name = "mask"
    class_name = "object"
    interpolation = cv2.INTER_NEAREST_EXACT

    def __init__(self, folder: MaskFolder, image_set: str) -> None:
        self.folder, self.image_set = folder, image_set
        self.classes = [BACKGROUND, self.class_name]
        self._remarks: list[str] = []
        self._left_out: list[str] = []
        self._shares: dict[int, float] = {}
        self.ids = self._listed() if image_set.lower().endswith(".txt") else self._in_folder()

    def _listed(self) -> list[str]:
        path = Path(self.image_set).expanduser()
        if not path.exists() and (self.folder.root / path).exists():
            path = self.folder.root / path
        counts = Counter(self.folder.read_list(path))
        self._remarks += repeats(counts, path)
        return list(counts)

    def _in_folder(self) -> list[str]:
        start = self.folder.prefix(self.image_set)
        pictures, masks = self.folder.pictures, self.folder.masks
        ids = sorted(name for name in pictures if name.casefold().startswith(start))
        paired = [name for name in ids if name in masks]
        spare = [n for n in masks if n.casefold().startswith(start) and n not in pictures]
        bare = [name for name in ids if paired and name not in masks]
        for names, index, lack in ((bare, pictures, self.truth_name), (spare, masks, "picture")):
            for name in names:
                self._left_out.append(f"{index.find(name)[0]}: has no {lack} of the same name")
        return paired or ids

    @cached_property
    def labelled(self) -> bool:
        return any(name in self.folder.masks for name in self.ids)

    def __getitem__(self, index: int) -> Sample:
        if not self.labelled:
            return Sample(self.ids[index], read_picture(self.source(index)))
        truth, upright, _ = self._fitted(index)
        return Sample(self.ids[index], read_picture(self.source(index), upright), truth)

    def source(self, index: int) -> Path:
        return self.folder.picture(self.ids[index]) or self._missing(index, "picture")

    def truth_file(self, index: int) -> Path:
        return self.folder.mask(self.ids[index]) or self._missing(index, self.truth_name)

    def _missing(self, index: int, what: str) -> Path:
        raise DataError(
            f"{self.image_set}: the {what} of {self.ids[index]!r:.80} is missing from "
            f"{self.folder.root}; add it, or take the picture out of the set"
        )

    def read_truth(self, path: Path) -> Mask:
        return read_mask(path)

    def _fitted(self, index: int) -> _Fitted:
        """Lay the truth over its picture, which is turned only if the truth was drawn that way."""
        source, path = self.source(index), self.truth_file(index)
        header, (truth, doubt) = read_header(source), self.read_truth(path)
        doubts, size = [doubt] if doubt else [], truth.shape[::-1]
        for files, used in ((self.folder.pictures, source), (self.folder.masks, path)):
            twins = (twin for twin in files.find(self.ids[index]) if twin != used)
            doubts += [f"{twin}: is passed over for {used.name}" for twin in twins]
        sizes = {True: header.upright_size, False: (header.width, header.height)}
        fits = [way for way in sizes if sizes[way] == size]
        fits = fits or [way for way in sizes if same_shape(sizes[way], size)]
        stated = "{}: is {}×{}, and its picture {}×{}".format(path, *size, *header.upright_size)
        if not fits:
            raise DataError(f"{stated}, which is another shape; save both at one size")
        if len(fits) > 1 and header.orientation != 1:
            doubts.append(
                f"{source}: has EXIF orientation {header.orientation}, and its {self.truth_name} "
                "is taken to be upright; if it is not, remove the tag"
            )
        if sizes[fits[0]] != size:
            doubts.append(f"{stated}; it is resized")
            truth = cv2.resize(truth, sizes[fits[0]], interpolation=self.interpolation)
        self._shares[index] = float(truth.mean()) / 255
        return _Fitted(np.require(truth, requirements=["C", "W"]), fits[0], doubts)

    def truth(self, index: int) -> np.ndarray:
        return self._fitted(index).truth

    def inspect(self, index: int) -> list[str]:
        verify_picture(self.source(index))
        return self._fitted(index).doubts if self.labelled else []

    def remarks(self) -> list[str]:
        return list(self._remarks)

    def left_out(self) -> list[str]:
        return self._left_out

    def _share(self, index: int) -> float:
        if index not in self._shares:
            self._fitted(index)
        return self._shares[index]

    def classes_present(self) -> set[str]:
        present = self.labelled and any(map(self._share, range(len(self))))
        return {self.class_name} if present else set()

    def describe(self, indices: Iterable[int]) -> str:
        chosen = list(indices)
        text = f"{self.image_set}: {len(chosen)} pictures"
        if not (chosen and self.labelled):
            return text
        shares = [self._share(index) for index in chosen]
        low, middle, high = np.quantile(shares, [0, 0.5, 1])
        return (
            f"{text}, {shares.count(0)} with no {self.class_name}\n  {self.class_name} pixels: "
            f"least {low:.1%}, median {middle:.1%}, most {high:.1%}"
        )
