"""The pipeline that goes with an export's files."""

import json
from typing import Any

import numpy as np
from PIL.Image import Image

from mxrepro.core.pipeline import Pipeline, require_finite
from mxrepro.core.review import Review
from mxrepro.errors import WeightsError
from mxrepro.exports.folder import Export
from mxrepro.structures import Arrays, Boxes, Sample


class DecodedPipeline(Pipeline):
    """A detector's pipeline, less the steps that a decoded file does itself."""

    def __init__(self, detector: Pipeline) -> None:
        super().__init__(detector.cfg)
        self._detector = detector
        self.default_threshold = detector.default_threshold
        self._open_settings = detector.decoder().open_settings()

    def for_scoring(self) -> Pipeline:
        return DecodedPipeline(self._detector.for_scoring())

    def test_inputs(self, sample: Sample) -> Arrays:
        return {"image": np.ascontiguousarray(sample.image), **self._open_settings}

    def plain_inputs(self, inputs: Arrays) -> Arrays:
        return inputs

    def decode(self, outputs: Arrays, inputs: Arrays, sample: Sample) -> Boxes:
        require_finite(outputs, sample)
        xyxy = outputs["boxes"].astype(float)
        return Boxes(xyxy, outputs["classes"] + 1, outputs["scores"].astype(float), self.classes)

    def draw(self, sample: Sample, prediction: Boxes) -> Image:
        return self._detector.draw(sample, prediction)

    def file_patterns(self) -> list[str]:
        return self._detector.file_patterns()

    def files(self, sample: Sample, prediction: Boxes) -> dict[str, Image | str]:
        return self._detector.files(sample, prediction)

    def review(self) -> Review:
        return self._detector.review()

    def preprocessing(self) -> dict[str, Any]:
        return {"resize": "none", "channels": "BGR", "layout": "HWC", "dtype": "uint8"}


def export_pipeline(export: Export, pipeline: Pipeline) -> Pipeline:
    """Fit a model's `pipeline` to the export. Refuse a setting that the file cannot follow."""
    for key, value in export.variant.fixed_settings(pipeline).items():
        wanted = json.dumps(value, separators=(",", ":"))
        stored = json.dumps(export.fixed_settings.get(key), separators=(",", ":"))
        if json.loads(wanted) != json.loads(stored):
            raise WeightsError(
                f"{export.path}: was exported with {' '.join(export.variant.flags())}, so its "
                f"{key} cannot be {wanted}; give --set {key}={stored}, or export it again"
            )
    return DecodedPipeline(pipeline) if export.variant.decoded else pipeline
