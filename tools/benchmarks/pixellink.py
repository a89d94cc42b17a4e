"""PixelLink's decoder beside the authors' recorded times, and a photo beside the bare network."""

import timeit
from functools import partial

import numpy as np

from benchmarks.rfcn import RECORDED_REFERENCE_JOB, reference_job
from benchmarks.timing import Figures, Options, make_sample, race, race_bare_network

RECIPE = "pixellink/vgg16_4s_ic15"


def bench_test(options: Options) -> Figures:
    """VGG-16 at 4s, from a 1280×720 file to words, on random weights."""
    return race_bare_network(RECIPE, make_sample(720, 1280), options)


def bench_decode(options: Options) -> Figures:
    """From the recorded score maps to boxes. The reference job scales the authors' times."""
    from mxrepro.models.pixellink.decoding import fit_rectangles, group_pixels

    def decode(scores: np.ndarray, size: tuple[int, int], threshold: float) -> None:
        fit_rectangles(group_pixels(scores, threshold, threshold), scores[0], size, 10, 300)

    cases = {}
    for path in sorted((options.data.parent / "reference/pixellink").glob("decode_*.npz")):
        case = np.load(path)
        maps = np.dstack([case["pixel_scores"], case["link_scores"]]).transpose(2, 0, 1)
        for percent in (80, 50):
            run = partial(
                decode,
                maps.astype(np.float32, order="C"),
                tuple(case["image_size"][::-1]),
                percent / 100,
            )
            cases[f"{path.stem[11:]} at 0.{percent}"] = run, case[f"seconds_t{percent}"].sum()
    reference = reference_job(options.overrides)
    seconds = race(3, ours=lambda: [run() for run, _ in cases.values()], reference=reference)
    figures = {"reference, s": seconds["reference, s"]}
    scale = seconds["reference, s"] / RECORDED_REFERENCE_JOB
    for name, (run, recorded) in cases.items():
        ours = float(np.median(timeit.repeat(run, number=1, repeat=10 * options.rounds)))
        figures |= {f"{name}, ms": 1000 * ours, f"{name}, speed-up": recorded * scale / ours}
    return figures | {"speed-up": min(v for k, v in figures.items() if k.endswith("speed-up"))}
