"""Sets of pictures with Darknet's text labels, which other tools call the YOLO format."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from easydict import EasyDict

from mxrepro.dataset import darknet_folder
from mxrepro.dataset.box_labels import Annotation, LabelledBox, unknown_turn
from mxrepro.dataset.box_pairs import PairedSet
from mxrepro.dataset.darknet_files import read_labels
from mxrepro.dataset.darknet_folder import DarknetFolder
from mxrepro.dataset.splits import Survey
from mxrepro.errors import DataError, MxreproError
from mxrepro.utils.files import StrPath
from mxrepro.utils.names import class_key
from mxrepro.utils.picture_file import read_header


class DarknetSet(PairedSet):
    """The set `image_set` of the data in `data_path`. Label 0 is the first of `classes`."""

    folder: DarknetFolder

    def __init__(
        self,
        image_set: str,
        data_path: StrPath,
        classes: Sequence[str],
        *,
        exif: str = "auto",
        ap_method: str = "auto",
    ) -> None:
        folder = DarknetFolder(Path(data_path).expanduser())
        super().__init__(image_set, folder, *folder.find_set(image_set), classes, exif)
        self.use_07_metric = ap_method != "area"

    @classmethod
    def from_config(cls, cfg: EasyDict, image_set: str) -> "DarknetSet":
        data = cfg.dataset
        options = {"exif": data.exif, "ap_method": data.ap_method}
        return cls(image_set, data.dataset_path, data.classes, **options)

    @classmethod
    def recognises(cls, files: Sequence[Path]) -> bool:
        # Other formats name text files after pictures too, so the rows must tell.
        for path in DarknetFolder.label_files(files):
            with suppress(DataError):
                if read_labels(path):
                    return True
        return False

    @classmethod
    def survey(cls, folder: Path, seed: int) -> Survey:
        return darknet_folder.survey(folder, seed)

    def annotation(self, index: int) -> tuple[Path, Annotation]:
        if not self.labelled:
            return self.list_file, Annotation("", None, [])
        header, path = read_header(self.source(index)), self.label_file(index)
        rows = read_labels(path)
        # Fractions fit a photo whichever way up it is.
        if rows and header.orientation != 1 and self.exif == "auto":
            raise unknown_turn(path, header)
        size = (header.width, header.height) if self.exif == "stored" else header.upright_size
        objects, doubts = [], []
        for line, label, box in rows:
            if label + 1 >= len(self.classes):
                raise DataError(
                    f"{path}, line {line}: the class is {label}, but the {len(self.classes) - 1} "
                    "classes are numbered from 0; correct it, or add its name to dataset.classes"
                )
            if not (box[2] and box[3]):
                doubts.append(f"{path}, line {line}: the box {box} has no area and is left out")
                continue
            x1, y1 = (round((box[n] - box[n + 2] / 2) * size[n]) + 1 for n in (0, 1))
            x2, y2 = (round((box[n] + box[n + 2] / 2) * size[n]) for n in (0, 1))
            corners = x1, y1, max(x1, x2), max(y1, y2)
            objects.append(LabelledBox(self.classes[label + 1], False, corners, box))
        return path, Annotation("", None, objects, doubts)

    def left_out(self) -> list[str]:
        if self.list_file.is_file():
            return []
        name = self.image_set.lower()
        return [
            f"{path}: has no image of the same name"
            for path in self.folder.orphans()
            if name in self.folder.relative(path).lower().split("/")[:-1]
        ]

    def remarks(self) -> list[str]:
        remarks = super().remarks()
        with suppress(MxreproError):  # The recipe names the classes, so the folder need not.
            path, names = self.folder.class_names()
            remarks += [
                f"{path}: {name!r} is class {label}, but dataset.classes has it in another place"
                for label, name in enumerate(names)
                if self._numbers.get(class_key(name), label + 1) != label + 1
            ][:1]
        return remarks
