"""Make the image of the demos: python tools/demo_figure.py DEMO_FOLDER... docs/demos.jpg"""

import sys
from pathlib import Path

from PIL import Image, ImageOps

from mxrepro.report.overlay import label

SIZE = (260, 220)
GAP = 8
TITLES = ("R-FCN", "YOLOv3", "PixelLink", "Point-GNN", "MLMSNet")


def main(*folders: str) -> None:
    """Take a test image from the `--out` of each demo, in the order of `TITLES`."""
    *demos, out = folders
    whole = Image.new("RGB", (len(demos) * (SIZE[0] + GAP) - GAP, SIZE[1] + 24), "white")
    for number, (title, demo) in enumerate(zip(TITLES, demos, strict=True)):
        picture = Image.open(sorted(Path(demo).glob("**/vis/*.jpg"))[number])
        corner = (number * (SIZE[0] + GAP), 24)
        whole.paste(ImageOps.fit(picture, SIZE), corner)
        label(whole, corner, title, (255, 255, 255), 17)
    whole.save(out, quality=88)


if __name__ == "__main__":
    main(*sys.argv[1:])
