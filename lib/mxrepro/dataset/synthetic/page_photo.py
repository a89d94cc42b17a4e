"""Making a clean page look as if it was photographed."""

import math

import cv2
import numpy as np


def mottle(width: int, height: int, cells: int, rng: np.random.RandomState) -> np.ndarray:
    """Return smooth (height, width, 3) uint8 noise with `cells` blobs along each side."""
    coarse = rng.randint(0, 256, (cells, cells, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def warp(
    image: np.ndarray, quads: np.ndarray, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Lay the page on a surface: turned, seen at an angle, and with narrower or wider letters."""
    height, width = image.shape[:2]
    size = np.array([width, height])
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * size
    angle = math.radians(rng.normal(0, rng.choice([1, 5])))
    rotation = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    moved = ((corners - size / 2) * rng.uniform([0.75, 0.9], 1.05)) @ rotation + size / 2
    moved += rng.normal(0, rng.choice([0.002, 0.03]) * size.min(), (4, 2))
    matrix = cv2.getPerspectiveTransform(corners.astype(np.float32), moved.astype(np.float32))
    surface = mottle(width, height, rng.randint(2, 30), rng) // rng.randint(2, 8)
    surface += np.uint8(rng.randint(128))
    cv2.warpPerspective(image, matrix, (width, height), surface, borderMode=cv2.BORDER_TRANSPARENT)
    if len(quads):
        # OpenCV maps pixel centres, which lie half a pixel inside the boxes' edges.
        quads = cv2.perspectiveTransform(quads - 0.5, matrix) + 0.5
    return surface, quads


def degrade(image: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Add uneven light, blur, the paper's grain and the sensor's noise."""
    height, width = image.shape[:2]
    coarse = rng.uniform(1 - rng.uniform(0, 0.45), 1.05, (4, 4)).astype(np.float32)
    light = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
    grain = rng.normal(0, rng.uniform(0, 0.03), (height // 4, width // 4)).astype(np.float32)
    light = cv2.add(light, cv2.resize(grain, (width, height)))
    pixels = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.2, 1)) * light[..., None]
    noise = np.random.default_rng(rng.randint(1 << 31)).standard_normal(image.shape, np.float32)
    pixels = pixels + rng.uniform(0, 7) * noise
    return pixels.clip(0, 255).astype(np.uint8)
