"""Images with a ground truth for each pixel, and sets of them that mark what stands out."""

import logging
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import cv2
import numpy as np
from easydict import EasyDict
from PIL import Image

from mxrepro.dataset.file_index import one_file
from mxrepro.dataset.file_stems import label_stems, stem_key
from mxrepro.dataset.imdb import IMDB
from mxrepro.dataset.layout import Layout, Listing
from mxrepro.dataset.mask_file import Mask, looks_like_mask, read_map, read_mask
from mxrepro.dataset.path_words import IMAGE_WORDS, LABEL_WORDS, Folder, without_words
from mxrepro.dataset.results_folder import keeping_users_files
from mxrepro.dataset.splits import role_of
from mxrepro.errors import DataError
from mxrepro.evaluation.saliency import Measures, average, format_report, measure
from mxrepro.structures import Sample, Scores
from mxrepro.structures.saliency import SaliencyMap
from mxrepro.utils.console import progress
from mxrepro.utils.files import StrPath, file_name, files_under, require_folder
from mxrepro.utils.image_file import (
    IMAGE_SUFFIXES,
    read_header,
    read_image,
    verify_image,
    write_image,
)
from mxrepro.utils.parallel import prefetch
from mxrepro.utils.runtime import thread_count

logger = logging.getLogger(__name__)

EDGE_WORDS = r"edges?|edge[-_ ]?maps?|boundaries|contours?"


def same_shape(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Tell whether one size is the other scaled, give or take 1% and the rounding of its sides."""
    (a, b), (c, d) = sorted([first, second], key=sum)
    return abs(a * d - b * c) <= 0.01 * a * d + max(c, d)


def edge_folders(files: Iterable[Path]) -> list[Path]:
    """Return the folders that are laid out as BSDS500 is, the largest first."""
    found: Counter[Path] = Counter()
    for path in files:
        if "groundtruth" not in str(path).lower():
            continue
        for truth in (p for p in path.parents[:2] if p.name.lower() == "groundtruth"):
            # Images in this layout could be masks, unless the folder's name says otherwise.
            is_named = re.fullmatch("(?i)edges?|bsds.*", truth.parent.name)
            if is_named or path.suffix.lower() == ".mat":
                found[truth.parent] += 1
    return [folder for folder, _ in found.most_common()]


def edges_alone(folder: Path) -> DataError:
    return DataError(
        f"{folder}: holds edges, which only accompany a saliency set; give a folder of images "
        f"and masks, with --set dataset.edge_path={shlex.quote(str(folder))}"
    )


class MaskLayout(Layout):
    """Masks are image files too. Their folder's name, their own name or their pixels tell them."""

    label_name = "mask"
    label_suffixes = IMAGE_SUFFIXES
    skipped_folders = "segmentationobject|imagesets/(main|layout|action)"
    lists_have_names = False
    mask_words: ClassVar[str] = LABEL_WORDS

    def _is_named_for_masks(self, folder: Folder) -> bool | None:
        """Tell what the innermost name that says so says, or return None if none does."""
        for name in reversed(folder):
            for words in (self.mask_words, IMAGE_WORDS):
                rest = without_words(name, words)
                if rest != name and (name.startswith(rest) or role_of(rest)):
                    return words != IMAGE_WORDS
        return None

    def sort_files(self, files: list[Path]) -> tuple[list[Path], list[Path]]:
        if self.labels_are_apart:
            images, masks = super().sort_files(files)
            return images, sorted({*masks} - {*images})
        by_folder: dict[Folder, dict[str, list[Path]]] = defaultdict(dict)
        for path in files:
            if path.suffix.lower() in self.label_suffixes:
                by_folder[self.folder_of(path)].setdefault(stem_key(path.stem), []).append(path)
        of_masks = {folder: self._is_named_for_masks(folder) for folder in by_folder}
        uses = Counter(stem for stems in by_folder.values() for stem in stems)
        for folder, stems in by_folder.items():
            if of_masks[folder] is None and len(by_folder) > 1:
                shared = [stems[stem][0] for stem in stems if uses[label_stems(stem)[1]] > 1]
                of_masks[folder] = bool(shared) and all(map(looks_like_mask, shared[:3]))
        masked = {stem for folder in by_folder if of_masks[folder] for stem in by_folder[folder]}
        images = []
        masks = []
        for folder, stems in by_folder.items():
            for stem, paths in stems.items():
                unmarked = label_stems(stem)[1]
                is_marked = unmarked != stem and unmarked in stems  # a_mask.png beside a.jpg
                for path in paths:
                    ending = path.suffix.lower()
                    is_twin = len(paths) > 1 and ending == ".png" and stem not in masked
                    is_mask = of_masks[folder] or is_marked or is_twin or ending == ".mat"
                    (masks if is_mask else images).append(path)
        return images, masks

    def input_file(self, name: str) -> Path:
        return one_file(self.inputs[name], ".jpg", ".jpeg")

    def label_file(self, name: str) -> Path:
        return one_file(self.labels[name], ".mat", ".png")

    def samples_of(self, listing: Listing) -> list[str]:
        """A folder's images without a mask are left out, unless none has one."""
        ids = super().samples_of(listing)
        paired = [name for name in ids if name in self.labels]
        return paired if listing.is_folder and paired else ids


class SaliencyLayout(MaskLayout):
    """Edges that lie among the data are set apart."""

    # Edge maps that come with the masks, as in `edge` or `DUTS-TR-Edge`, are not used.
    skipped_folders = f"{MaskLayout.skipped_folders}|([^/]*-t[re]-)?({EDGE_WORDS})$"

    def sort_files(self, files: list[Path]) -> tuple[list[Path], list[Path]]:
        self.edge_roots = edge_folders(files)
        kinds = ("images", "groundtruth")
        starts = tuple(f"{root / kind}/".lower() for root in self.edge_roots for kind in kinds)
        files = [path for path in files if not str(path).lower().startswith(starts)]
        return super().sort_files(files)

    def refuse_lookalike(self) -> None:
        if self.edge_roots and not self.labelled_ids():
            raise edges_alone(self.root)

    def settings(self, objects: Counter[str]) -> dict[str, Any]:
        edges = EdgeLayout(self.edge_roots[0]).labelled_ids() if self.edge_roots else []
        if not edges:
            return {}
        edge_set = "train" if any(name.lower().startswith("train/") for name in edges) else "."
        return {"dataset.edge_path": str(self.edge_roots[0]), "dataset.edge_set": edge_set}


class EdgeLayout(MaskLayout):
    label_name = "edge ground truth"
    label_suffixes = IMAGE_SUFFIXES | {".mat"}
    mask_words = f"{LABEL_WORDS}|{EDGE_WORDS}"


class SaliencySet(IMDB[Sample, np.ndarray, SaliencyMap]):
    """Its ground truth is (H, W) uint8, 0 to 255, at the image's size.

    `image_set` is a folder's name, `.` for everything, or the path of a `.txt` list of ids.
    """

    layout_class: ClassVar[type[Layout]] = SaliencyLayout
    class_name = "object"
    interpolation = cv2.INTER_NEAREST_EXACT

    def __init__(self, root: StrPath, image_set: str, label_path: StrPath = "") -> None:
        super().__init__(self.layout_class(root, label_path), image_set, [self.class_name])
        self._shares: dict[str, float] = {}

    @classmethod
    def from_config(cls, cfg: EasyDict, image_set: str) -> "SaliencySet":
        return cls(cfg.dataset.dataset_path, image_set, cfg.dataset.label_path)

    def __getitem__(self, index: int) -> Sample:
        if not self.labelled:
            return Sample(self.ids[index], read_image(self.source(index)))
        truth, upright, _ = self._fitted(index)
        return Sample(self.ids[index], read_image(self.source(index), upright), truth)

    def read_truth(self, path: Path) -> Mask:
        return read_mask(path)

    def _fitted(self, index: int) -> tuple[np.ndarray, bool, list[str]]:
        """Return the mask at its image's size, whether it was drawn upright, and any warnings."""
        source = self.source(index)
        path = self.truth_file(index)
        header = read_header(source)
        truth, warning = self.read_truth(path)
        warnings = [warning] if warning else []
        for files, used in ((self.layout.inputs, source), (self.layout.labels, path)):
            twins = (twin for twin in files[self.ids[index]] if twin != used)
            warnings += [f"{twin}: is skipped in favour of {used.name}" for twin in twins]
        size = truth.shape[::-1]
        sizes = {True: header.upright_size, False: (header.width, header.height)}
        fits = [upright for upright in sizes if sizes[upright] == size]
        fits = fits or [upright for upright in sizes if same_shape(sizes[upright], size)]
        stated = "{}: is {}×{}, and its image {}×{}".format(path, *size, *header.upright_size)
        if not fits:
            raise DataError(f"{stated}, which is another shape; save both at one size")
        if len(fits) > 1 and header.orientation != 1:
            warnings.append(
                f"{source}: has EXIF orientation {header.orientation}, and its "
                f"{self.layout.label_name} is taken to be upright; if it is not, remove the tag"
            )
        if sizes[fits[0]] != size:
            warnings.append(f"{stated}; it is resized")
            truth = cv2.resize(truth, sizes[fits[0]], interpolation=self.interpolation)
        self._shares[self.ids[index]] = float(truth.mean()) / 255
        return np.require(truth, requirements=["C", "W"]), fits[0], warnings

    def truth(self, index: int) -> np.ndarray:
        return self._fitted(index)[0]

    def inspect(self, index: int) -> list[str]:
        verify_image(self.source(index))
        return self._fitted(index)[2] if self.labelled else []

    def _share(self, index: int) -> float:
        if self.ids[index] not in self._shares:
            self._fitted(index)
        return self._shares[self.ids[index]]

    def classes_present(self) -> set[str]:
        present = self.labelled and any(map(self._share, range(len(self))))
        return {self.class_name} if present else set()

    def describe(self, indices: Iterable[int]) -> str:
        chosen = list(indices)
        text = f"{self.image_set}: {len(chosen)} images"
        if not (chosen and self.labelled):
            return text
        shares = [self._share(index) for index in chosen]
        low, middle, high = np.quantile(shares, [0, 0.5, 1])
        return (
            f"{text}, {shares.count(0)} with no {self.class_name}\n  {self.class_name} pixels: "
            f"least {low:.1%}, median {middle:.1%}, most {high:.1%}"
        )

    def evaluate(self, predictions: Iterable[tuple[int, SaliencyMap]], out_dir: Path) -> Scores:
        written = self._written(predictions, out_dir)
        if self.labelled:
            # At the mask's own size, so that `mxrepro score` gives the same for these files.
            return average(measure(m, read_mask(self.truth_file(i)).pixels) for i, m in written)
        for _ in written:
            pass
        return self.unscored(out_dir / "results")

    def _written(
        self, predictions: Iterable[tuple[int, SaliencyMap]], out_dir: Path
    ) -> Iterator[tuple[int, np.ndarray]]:
        # Only the id of a real image is safe as a path.
        for index in range(len(self)):
            self.source(index)
        paths = [out_dir / "results" / f"{name}.png" for name in self.results_names()]
        pending = set(range(len(self)))
        with keeping_users_files(out_dir, paths):
            for index, prediction in predictions:
                write_image(paths[index], Image.fromarray(prediction.saliency))
                pending.discard(index)
                yield index, prediction.saliency
        if pending:
            raise DataError(f"{self.source(min(pending))}: has no map; predict the whole set")

    def report(self, scores: Scores) -> str:
        return format_report(scores)


def pair_files(truth: Path, results: Path) -> list[tuple[Path, Path]]:
    """Return each mask with its map. Maps without a mask are skipped."""
    require_folder(results)
    layout = MaskLayout(truth)
    # The folder may be a whole set's, with the images and the maps in it too.
    masks: dict[str, list[Path]] = {}
    maps_are_inside = results.resolve() != truth.resolve() and results.is_relative_to(truth)
    for files in (layout.labels, layout.inputs):
        masks = masks or {
            name: paths
            for name, paths in files.items()
            if not (maps_are_inside and paths[0].is_relative_to(results))
        }
    if not masks:
        raise DataError(f"{truth}: holds no masks; give the folder of the mask images")
    bare = [paths[0] for name, paths in layout.inputs.items() if name not in masks]
    bare = [path for path in bare if not (maps_are_inside and path.is_relative_to(results))]
    if bare:
        raise DataError(
            f"{truth}: {len(bare)} images have no mask, such as {bare[0]}; add the masks, or give "
            "the folder of the masks to score only those"
        )
    maps = defaultdict(list)
    for path in files_under(results):
        if path.suffix.lower() in IMAGE_SUFFIXES:
            maps[stem_key(path.relative_to(results).with_suffix("").as_posix())].append(path)
    uses = Counter(stem_key(name.rpartition("/")[2]) for name in masks)
    pairs = []
    missing = []
    for name in sorted(masks):
        mask = one_file(masks[name], ".png")
        stem = name.rpartition("/")[2]
        names = [name, stem, file_name(stem), mask.stem] if uses[stem_key(stem)] == 1 else [name]
        keys = [stem_key(one) for one in names]
        # `a` may stand for `a_mask`, unless it has a mask of its own.
        if label_stems(stem)[1] not in uses:
            keys += [label_stems(one)[1] for one in names]
        found = next((maps[key] for key in keys if key in maps), None)
        if found:
            pairs.append((mask, one_file(found, ".png")))
        else:
            missing.append(mask)
    if missing:
        more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise DataError(f"{results}: has no map for {missing[0]}{more}; add one of the same name")
    return pairs


def score_files(truth: Path, results: Path) -> Scores:
    """Score the map in `results` of every mask in `truth`."""
    pairs = pair_files(truth, results)
    warnings = []

    def measure_pair(pair: tuple[Path, Path]) -> Measures:
        mask, warning = read_mask(pair[0])
        saliency = read_map(pair[1])
        if not same_shape(saliency.shape, mask.shape) and same_shape(saliency.T.shape, mask.shape):
            warning = f"{pair[1]}: has its mask's shape turned a quarter, and is stretched to fit"
        if warning:
            warnings.append(warning)
        return measure(saliency, mask)

    threads = min(thread_count(), 8)
    done = prefetch(measure_pair, pairs, threads) if threads > 1 else map(measure_pair, pairs)
    scores = average(progress(done, "scoring", len(pairs)))
    logger.info("%d images scored", len(pairs))
    if warnings:
        more = f" (and {len(warnings) - 1} more files)" if len(warnings) > 1 else ""
        logger.warning("%s%s", min(warnings), more)
    return scores
