"""Video files, a frame at a time."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from PIL.Image import Image

from mxrepro.errors import DataError
from mxrepro.utils.files import open_regular
from mxrepro.utils.image_file import MAX_PIXELS

logger = logging.getLogger(__name__)

_INDEXED = {".mp4", ".m4v", ".mov", ".3gp", ".avi"}  # These count their frames; others guess.
VIDEO_SUFFIXES = frozenset(
    {*_INDEXED, ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".m2ts", ".wmv", ".flv"}
)
# FFmpeg goes by a file's content, and some formats are lists of other files or of addresses.
_OPTIONS = "format_whitelist;mov,avi,matroska,mpeg,mpegvideo,mpegts,asf,flv|protocol_whitelist;file"
_MAX_SIDE = 8190  # MPEG-4 takes even sides up to this.


def _opencv() -> ModuleType:
    import cv2

    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # We report errors in our own words.
    os.environ.setdefault("OPENCV_FFMPEG_CAPTURE_OPTIONS", _OPTIONS)
    cv2.setLogLevel(0)
    return cv2


class Video:
    """`rate` is in frames a second, and `count` is the frames that the file claims to hold."""

    def __init__(self, path: Path) -> None:
        cv2 = _opencv()
        self._path = path
        self._capture = self._open()
        if not self._capture.isOpened():
            raise DataError(f"{path}: corrupt, or not a video that OpenCV reads; save it as MP4")
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        width = self._capture.get(cv2.CAP_PROP_FRAME_WIDTH)
        height = self._capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
        if width * height > MAX_PIXELS:
            raise DataError(f"{path}: more than the limit of {MAX_PIXELS:,} pixels; scale it down")
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if 0 < rate < 1000 else 25
        self.count = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)

    def _open(self, *options: int) -> Any:
        cv2 = _opencv()
        with open_regular(self._path) as file:
            # OpenCV crashes on a name that is not UTF-8, and reads %d in one as a pattern.
            return cv2.VideoCapture(f"/dev/fd/{file.fileno()}", cv2.CAP_FFMPEG, options)

    def _is_cut_short(self) -> bool:
        """Tell a file that is cut short from one that was trimmed, and still holds every frame."""
        if self._path.suffix.lower() not in _INDEXED:
            return False
        undecoded = self._open(_opencv().CAP_PROP_FORMAT, -1)
        return sum(iter(undecoded.grab, False)) < self.count - 1

    def frames(self) -> Iterator[tuple[float, np.ndarray]]:
        """Yield each frame's time in seconds, and its upright B, G, R pixels."""
        cv2 = _opencv()
        done = 0
        seconds = 0.0
        while (frame := self._capture.read()[1]) is not None:
            done += 1
            seconds = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            yield seconds, frame

        message = f"{self._path}: {done} of its {self.count} frames can be read"
        lacks_frames = done < self.count - 1
        ends_early = seconds * self.rate + 2 < self.count
        if done == 0 or (lacks_frames and ends_early and self._is_cut_short()):
            raise DataError(f"{message}; copy it again, or save it as H.264 in an MP4")
        if lacks_frames:
            logger.warning(
                "%s; it was trimmed, is damaged, or gives only a guess of their count", message
            )


class VideoWriter:
    """Writes an MP4 file of the first frame's size. The file appears at `close`."""

    def __init__(self, path: Path, rate: float) -> None:
        self._path = path
        self._partial = path.with_name(".partial.mp4")
        self._rate = rate
        self._size = (0, 0)
        self._writer: Any = None

    def _open(self, width: int, height: int) -> None:
        cv2 = _opencv()
        scale = min(_MAX_SIDE / max(width, height), 1)
        self._size = (2 * max(int(width * scale / 2), 1), 2 * max(int(height * scale / 2), 1))
        folder = os.open(self._path.parent, os.O_RDONLY)
        name = f"/dev/fd/{folder}/{self._partial.name}"
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        writer = cv2.VideoWriter(name, cv2.CAP_FFMPEG, codec, self._rate, self._size)
        os.close(folder)
        if not writer.isOpened():
            raise DataError(f"{self._path}: cannot write a video of {width}×{height} there")
        self._writer = writer

    def write(self, frame: Image) -> None:
        if self._writer is None:
            self._open(*frame.size)
        rgb = np.asarray(frame.resize(self._size))
        self._writer.write(np.ascontiguousarray(rgb[..., ::-1]))

    def close(self) -> None:
        if self._writer is not None:
            self._writer.release()
            self._partial.replace(self._path)
