import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from mxrepro.dataset.saliency import SaliencySet, score_files
from mxrepro.errors import DataError
from mxrepro.evaluation.saliency import average, measure
from mxrepro.structures.saliency import SaliencyMap
from tests.helpers import noise, write

EPS = 2.0**-52
KEYS = ["max_f", "mae", "s_measure", "weighted_f", "adaptive_f", "mean_f"]
KEYS += ["adaptive_e", "mean_e", "max_e"]
MASK = np.zeros((8, 8), np.uint8)
MASK[2:5, 3:6] = 255
MAP = (4 * np.indices((8, 8)).sum(axis=0)).astype(np.uint8)
MAP[2:6, 2:6] += 150
# PySODMetrics' scores of MAP.
SMALL = [0.662420, 0.221875, 0.672417, 0.501812, 0.625668, 0.509367, 0.807994, 0.666638, 0.912525]


def near(values):
    return pytest.approx(dict(zip(KEYS, values, strict=True)), abs=1e-6)


def slow_f_and_e(chosen, g):
    """Score a stack of binary maps, pixel by pixel."""
    true = (chosen & g).sum(axis=(1, 2))
    p, r = true / np.maximum(chosen.sum(axis=(1, 2)), 1), true / max(g.sum(), 1)
    a, b = chosen - chosen.mean(axis=(1, 2), keepdims=True), g - g.mean()
    aligned = (1 + 2 * a * b / (a * a + b * b + EPS)) ** 2 / 4
    summand = chosen if g.all() else aligned if g.any() else ~chosen
    f = 1.3 * p * r / np.where(true, 0.3 * p + r, 1)
    return f, summand.sum(axis=(1, 2)) / (g.size - 1 + EPS)


def slow_s(p, g):
    if g.all() or not g.any():
        return p.mean() if g.all() else 1 - p.mean()
    score = 0
    for v in (p[g], 1 - p[~g]):
        sd = v.std(ddof=1) if v.size > 1 else 0
        score += v.size * 2 * v.mean() / (v.mean() ** 2 + 1 + sd + EPS)
    row, column = np.argwhere(g).mean(axis=0).round().astype(int) + 1
    for rows in np.s_[:row, row:]:
        for columns in np.s_[:column, column:]:
            u, v = p[rows, columns], g[rows, columns]
            if u.size:
                x, y, n = u.mean(), v.mean(), max(u.size - 1, 1)
                a = 4 * x * y * ((u - x) * (v - y)).sum() / n
                b = (x * x + y * y) * ((u - x) ** 2 + (v - y) ** 2).sum() / n
                score += u.size * (a / (b + EPS) if a else b == 0)
    return max(0, score / g.size / 2)


def slow_weighted_f(p, g):
    if not g.any():
        return 0
    e = np.abs(p - g)
    d, nearest = ndimage.distance_transform_edt(~g, return_indices=True)
    blurred = ndimage.gaussian_filter(e[tuple(nearest)], 5, mode="constant", radius=3)
    e = np.where(g, np.minimum(e, blurred), e * (2 - 0.5 ** (d / 5)))
    r, true = 1 - e[g].mean(), (1 - e[g]).sum()
    precision = true / (true + e[~g].sum() + EPS)
    return 2 * precision * r / (precision + r + EPS)


def slow_scores(saliency, mask):
    p, g = saliency / 255, mask > 128
    p = (p - p.min()) / np.ptp(p) if np.ptp(p) else p
    f, e = slow_f_and_e(np.floor(255 * p) >= np.arange(256)[:, None, None], g)
    [adaptive_f], [adaptive_e] = slow_f_and_e(p[None] >= min(2 * p.mean(), 1), g)
    first = [f.max(), np.abs(p - g).mean(), slow_s(p, g), slow_weighted_f(p, g)]
    return [*first, adaptive_f, f.mean(), adaptive_e, e.mean(), e.max()]


@pytest.mark.parametrize("levels", [1, 3, 256])
@given(st.integers(0, 2**31), st.sampled_from([0.05, 0.2, 0.6, 0.95, 0, 1]))
def test_scores_equal_a_slow_reference(levels, seed, share):
    rng = np.random.RandomState(seed)
    shape = rng.randint([1, 2], 20)
    mask = np.where(rng.rand(*shape) < share, 129, 128).astype(np.uint8)
    saliency = rng.choice(rng.randint(0, 256, levels), shape).astype(np.uint8)
    assert average([measure(saliency, mask)]) == near(slow_scores(saliency, mask))


def derived(kind, photo, mask):
    """Return a map made with integers alone, and the mask to score it on."""
    blend = np.roll(mask, 9, axis=1) // 2 + photo[..., 1] // 2
    return {
        "blend": (blend, mask),
        "halved": (blend[::2, ::2], mask),
        "constant": (mask * 0 + 77, mask),
        "empty": (blend, mask * 0),
        "full": (blend, mask | 255),
    }[kind]


# From PySODMetrics 1.6.2, on the first five test images of ECSSD.
RECORDED = {
    "blend": ".8750778 .2417036 .7440419 .5031668 .7178703 .5934647 .7453576 .6112148 .9395819",
    "halved": ".8745133 .2419979 .7459994 .4991958 .7124300 .5911331 .7405897 .6106008 .9386235",
    "constant": ".3246154 .4099696 .4168202 .2085392 .0000000 .0989063 .2500023 .2500023 .2500023",
    "empty": ".0000000 .3282311 .6717689 .0000000 .0000000 .0000000 .8463356 .6707376 .9937491",
    "full": "1.0000000 .6717689 .3282311 .5187613 .4293359 .5509007 .1536737 .3292717 1.0000093",
}


def write_derived(shared, folder, kind):
    for path in sorted((shared / "ECSSD/test/images").iterdir())[:5]:
        mask = Image.open(shared / f"ECSSD/test/ground_truth_mask/{path.stem}.png")
        found = derived(kind, np.asarray(Image.open(path).convert("RGB")), np.asarray(mask))
        for name, pixels in zip(("maps", "truth"), found, strict=True):
            write(folder / name / f"{path.stem}.bmp", pixels)


@pytest.mark.parametrize("kind", RECORDED)
def test_scores_equal_pysodmetrics_on_real_masks(shared, tmp_path, kind):
    write_derived(shared, tmp_path, kind)
    expected = map(float, RECORDED[kind].split())
    assert score_files(tmp_path / "truth", tmp_path / "maps") == near(expected)


def test_the_command_scores_what_predict_wrote(run, tmp_path):
    write(tmp_path / "truth/a_mask.png", MASK // 255)
    write(tmp_path / "maps/a.png", MAP)
    for other in ("a_pred.jpg", "a_cutout.png", "a.jpg", "b.png"):
        write(tmp_path / "maps" / other, noise())
    write(tmp_path / "maps/predictions.jsonl", "{}")
    command = ["score", "saliency", "--truth", tmp_path / "truth", "--results", tmp_path / "maps"]
    scores = json.loads(run(*command, "--json").out)
    assert list(scores) == KEYS and scores == near(SMALL)
    assert "max_f      0.6624\nmae        0.2219\n" in run(*command).out
    write(tmp_path / "maps/a.png", "text")
    run(*command).fails_with("a.png", "corrupt")
    write(tmp_path / "truth/c.png", MASK)
    run(*command).fails_with("has no map for", "c.png")


@pytest.mark.parametrize(
    "saved", [MAP * np.uint16(257), np.dstack([MAP] * 3), np.dstack([MASK, MAP])]
)
def test_maps_in_other_forms(tmp_path, saved):
    write(tmp_path / "truth/a.png", MASK)
    write(tmp_path / "maps/a.png", saved)
    assert score_files(tmp_path / "truth", tmp_path / "maps") == near(SMALL)


def test_a_folder_without_masks_is_an_error(tmp_path):
    with pytest.raises(DataError, match="holds no masks"):
        score_files(tmp_path, tmp_path)


def test_evaluate_writes_each_map_as_it_comes_and_scores_as_the_command_does(tmp_path):
    for name in ("x/a", "y/a", "y/b"):
        write(tmp_path / f"data/images/{name}.jpg", noise(8, 8))
        write(tmp_path / f"data/masks/{name}.png", MASK)
    imdb = SaliencySet(tmp_path / "data", ".")

    def predictions():
        for index, name in ((2, "b"), (0, "x/a"), (1, "y/a")):
            yield index, SaliencyMap(MAP)
            assert np.array_equal(Image.open(tmp_path / f"results/{name}.png"), MAP)

    assert imdb.evaluate(predictions(), tmp_path) == near(SMALL)
    for truth in ("data", "data/masks"):
        assert score_files(tmp_path / truth, tmp_path / "results") == near(SMALL)
    with pytest.raises(DataError, match="has no map"):
        imdb.evaluate([(0, SaliencyMap(MAP))], tmp_path)


def test_a_set_without_masks_is_written_but_not_scored(tmp_path):
    write(tmp_path / "data/test/a.jpg", noise(8, 8))
    imdb = SaliencySet(tmp_path / "data", "test")
    assert not imdb.labelled and imdb[0].truth is None
    assert imdb.evaluate([(0, SaliencyMap(MAP))], tmp_path) == {}
    assert np.array_equal(Image.open(tmp_path / "results/a.png"), MAP)


def test_a_flat_quadrant_scores_by_the_rounding_of_its_mean_as_in_pysodmetrics():
    mask = np.zeros((300, 300), np.uint8)
    mask[:60] = mask[:, :60] = 255
    found = [measure(np.full_like(mask, level), mask).s_measure for level in range(61, 67)]
    recorded = [0.3898578, 0.3906166, 0.3913594, 0.6210249, 0.3927965, 0.6224294]
    assert found == pytest.approx(recorded, abs=1e-6)
