"""Predictions for files, folders and videos, written as they come."""

import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TextIO

from PIL import Image

from mxrepro.api.batch_names import FRAMES, PREDICTIONS_FILE, VIDEO, Ledger, Plan
from mxrepro.api.predicting import Predictor
from mxrepro.core.pipeline import DRAWING
from mxrepro.errors import ConfigError, DataError, NotFiniteError
from mxrepro.utils.console import progress
from mxrepro.utils.files import locked, write_text
from mxrepro.utils.image_file import write_image
from mxrepro.utils.parallel import prefetch
from mxrepro.utils.video_file import Video, VideoWriter

logger = logging.getLogger(__name__)


def predict_files(
    load: Callable[[], Predictor], inputs: Sequence[str], out_dir: Path, threshold: float | None
) -> None:
    """Write `predictions.jsonl`, one line an input or a frame, and the model's files for each.

    An input that cannot be used gets a line with its `error`, and the rest go on.
    """
    if not any(map(os.path.exists, inputs)):
        raise DataError(f"{inputs[0]}: no such file or folder; check the path")
    predictor = load()
    model = predictor.model
    if threshold is None:
        threshold = model.default_threshold
    if threshold > 1 and model.scores_are_fractions:
        raise ConfigError(f"--threshold: {threshold:g} is not between 0 and 1, as the scores are")
    plan = Plan(inputs, out_dir, model)

    def read(file: str) -> Any:
        try:
            return Video(Path(file)) if plan.is_video(file) else model.read(Path(file))
        except DataError as error:
            return error

    errors = []
    with ExitStack() as stack:
        stack.enter_context(locked(out_dir, "predicting"))
        plan.ledger.compact()
        lines_path = stack.enter_context(plan.ledger.writing(PREDICTIONS_FILE))
        lines = stack.enter_context(open(lines_path, "w", buffering=1))
        writer = _Writer(predictor, threshold, plan.ledger, lines)
        samples = progress(prefetch(read, plan.files), "predicting", len(plan.files))
        for file, stem, sample in zip(plan.files, plan.stems, samples, strict=True):
            try:
                if isinstance(sample, DataError):
                    raise sample
                if isinstance(sample, Video):
                    writer.add_video(sample, file, stem)
                else:
                    writer.add_sample(sample, file, stem)
            except (DataError, NotFiniteError) as error:
                errors.append(str(error))
                writer.add_line(file, {"error": str(error)})
    done = len(plan.files) - len(errors)
    logger.info("Inputs done: %d. The results are in %s and the files beside it", done, lines_path)
    if len(errors) > 1:
        raise DataError(f"{errors[0]} (and {len(errors) - 1} more, listed in {PREDICTIONS_FILE})")
    if errors:
        raise DataError(errors[0])


@dataclass
class _Writer:
    """Predicts the input `file`, and writes its results under the name `stem`."""

    predictor: Predictor
    threshold: float
    ledger: Ledger
    lines: TextIO

    def add_line(self, file: str, fields: Mapping[str, object]) -> None:
        print(json.dumps({"input": file, **fields}), file=self.lines)

    def add_sample(self, sample: Any, file: str, stem: str) -> None:
        prediction = self.predictor.predict_sample(sample, self.threshold)
        for pattern, content in self.predictor.model.files(sample, prediction).items():
            self._write(pattern.format(stem), content, file)
        self.add_line(file, prediction.to_dict())

    def add_video(self, video: Video, file: str, stem: str) -> None:
        """The drawings become one video. Other files go into a folder, by the frame's number."""
        model = self.predictor.model
        frames = progress(video.frames(), "frames", video.count)
        with (
            self.ledger.writing(VIDEO.format(stem), file) as path,
            closing(VideoWriter(path, video.rate)) as drawings,
        ):
            for number, (seconds, frame) in enumerate(frames):
                sample = replace(model.read(frame), id=f"{stem}, frame {number}")
                prediction = self.predictor.predict_sample(sample, self.threshold)
                files = model.files(sample, prediction)
                drawing = files.pop(DRAWING)
                assert isinstance(drawing, Image.Image)
                drawings.write(drawing)
                for pattern, content in files.items():
                    name = pattern.format(f"{number:06d}")
                    self._write(f"{FRAMES.format(stem)}/{name}", content, file)
                self.add_line(file, {"frame": number, "time": seconds, **prediction.to_dict()})

    def _write(self, name: str, content: Image.Image | str, file: str) -> None:
        with self.ledger.writing(name, file) as path:
            if isinstance(content, str):
                path.parent.mkdir(exist_ok=True)
                write_text(path, content)
            else:
                write_image(path, content)
