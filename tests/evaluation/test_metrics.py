import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from sklearn.metrics import roc_auc_score, roc_curve

from curate.errors import InputError
from curate.evaluation import comparisons, curves
from curate.evaluation.scored import reportable
from curate.evaluation.scoring import metrics, pairs, ranking

tied_scores = st.lists(st.integers(-6, 6), min_size=1, max_size=250).map(lambda values: np.array(values) / 8)


def by_scikit_learn(genuine, impostor):
    truth, scores = np.repeat([1, 0], [len(genuine), len(impostor)]), np.concatenate([genuine, impostor])
    fmr, tpr, _ = roc_curve(truth, scores, drop_intermediate=False)
    along = np.arange(len(fmr))
    crossing = brentq(lambda at: np.interp(at, along, fmr + tpr - 1), 0, along[-1])
    return {
        "auc": roc_auc_score(truth, scores),
        "eer": np.interp(crossing, along, fmr),
        "fnmr_at_fmr_1": 1 - tpr[fmr <= 0.01].max(),
        "fnmr_at_fmr_0.1": 1 - tpr[fmr <= 0.001].max(),
    } | (
        {"d_prime": (genuine.mean() - impostor.mean()) / spread}
        if (spread := np.sqrt((genuine.var() + impostor.var()) / 2)) > 1e-6
        else {}
    )


@given(tied_scores, tied_scores)
def test_metrics_agree_with_scikit_learn_under_ties(genuine, impostor):
    expected, found = by_scikit_learn(genuine, impostor), metrics.of_scores(genuine, impostor)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-7)


@given(st.integers(0, 10**6), st.sampled_from([50, 400, 2**23]), st.booleans())
def test_blocks_agree_with_scoring_every_pair_by_hand(seed, block, listed):
    rng = np.random.default_rng(seed)
    count = rng.integers(4, 40)
    embeddings = rng.choice([-0.25, 0.25], (count, 16))  # unit length, with exact and often equal scores
    subjects, left = rng.integers(0, 6, count), rng.random(count) < rng.choice([0, 0.5])
    is_probe = rng.random(count) < 0.5 if listed else None
    photos = subjects * 10 + rng.integers(0, 4, count)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranking, "_SCORES_PER_BLOCK", block)
        found = pairs.score_pairs(embeddings, subjects, left, is_probe, resamples=3, sessions=photos)
    scores, mates, same_side = embeddings @ embeddings.T, subjects[:, None] == subjects, left[:, None] == left
    for protocol, by_side in zip(pairs.PROTOCOLS, (same_side, ~same_side, same_side | True), strict=True):
        allowed = by_side & (photos[:, None] != photos)
        values, once = found.results[protocol].metrics, np.triu(allowed, 1)
        genuine, impostor = scores[once & mates], scores[once & ~mates]
        assert [pair.score for pair in found.worst_genuine[protocol]] == sorted(genuine)[:8]
        assert [pair.score for pair in found.worst_impostor[protocol]] == sorted(impostor, reverse=True)[:8]
        expected = {"genuine": len(genuine), "impostor": len(impostor)}
        if len(genuine) and len(impostor):
            expected |= by_scikit_learn(genuine, impostor)
        ranks, gallery_sizes = [], []
        for probe in range(count) if is_probe is None else np.flatnonzero(is_probe):
            gallery = allowed[probe] & (np.arange(count) != probe if is_probe is None else ~is_probe)
            best = {subject: scores[probe, gallery & (subjects == subject)].max() for subject in set(subjects[gallery])}
            if subjects[probe] in best:
                ranks.append(sum(score >= best[subjects[probe]] for score in best.values()))
                gallery_sizes.append(len(best))
        if ranks:
            curve = [np.mean(np.array(ranks) <= rank) for rank in range(1, max(gallery_sizes) + 1)]
            expected |= {"rank_1": curve[0], "rank_5": np.mean(np.array(ranks) <= 5), "aucmc": np.mean(curve)}
            expected["aucmc_trapezoid"] = np.trapezoid(curve) / len(curve)
        assert {name: values[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_the_interval_is_as_wide_as_fresh_subjects_make_the_metric_vary():
    def result_of(seed):
        rng, subjects = np.random.default_rng(seed), np.arange(240) // 6
        centres = rng.normal(size=(40, 16)) * rng.uniform(0, 1.5, (40, 1))
        embeddings = centres[subjects] + rng.normal(size=(240, 16))
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
        return pairs.score_pairs(embeddings, subjects, subjects < 0, resamples=100 if seed == 0 else 0).results["all"]

    first = reportable(result_of(0)).metrics
    assert first["auc_low"] < first["auc"] < first["auc_high"]
    assert first["auc_high"] - first["auc_low"] == pytest.approx(
        3.92 * np.std([result_of(seed).metrics["auc"] for seed in range(1, 40)]), rel=0.35
    )


def generated(rng, subjects, strengths, noise=1.0):
    embeddings = rng.normal(size=(len(strengths), 16))[subjects] * strengths[subjects, None]
    embeddings += noise * rng.normal(size=embeddings.shape)
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


def assert_is_the_lowest_threshold(ours, thresholds, keeps_to_the_rate):
    """pyeer tries each score as a threshold. Ours lies just above the last one that fails."""
    failing = thresholds[~keeps_to_the_rate].max()
    assert failing < ours <= failing + 1.001e-4


@pytest.mark.parametrize("enrolled", [None, 50, 25], ids=["all against all", "lists", "lists with strangers"])
def test_the_open_set_rates_are_pyeers_for_searches_made_one_by_one(enrolled):
    from pyeer.eer_stats import calculate_roc

    rng, subjects = np.random.default_rng(0), np.arange(400) // 8
    embeddings = generated(rng, subjects, np.ones(50), noise=0.6).astype(np.float32)
    in_gallery = (np.arange(400) % 8 < 2) & (subjects < enrolled) if enrolled else np.ones(400, bool)
    scores, mated, strangers = embeddings @ embeddings.T, [], []
    for probe in np.flatnonzero(~in_gallery) if enrolled else range(400):
        gallery = in_gallery & (np.arange(400) != probe)
        own, others = (
            scores[probe, gallery & kind] for kind in (subjects == subjects[probe], subjects != subjects[probe])
        )
        if len(own):
            mated.append(own.max() if own.max() > others.max() else -2)
        if enrolled != 25 or not len(own):
            strangers.append(others.max())
    thresholds, fpir, fnir = calculate_roc(mated, strangers)

    is_probe = ~in_gallery if enrolled else None
    ours = reportable(pairs.score_pairs(embeddings, subjects, subjects < 0, is_probe).results["all"]).metrics
    assert ours["stranger_searches"] == len(strangers)
    assert ours["fnir_at_fpir_1_low"] < ours["fnir_at_fpir_1"] < ours["fnir_at_fpir_1_high"]
    assert ours["fnir_at_fpir_1"] == pytest.approx(fnir[fpir <= 0.01].min())
    assert_is_the_lowest_threshold(ours["threshold_at_fpir_1"], thresholds, fpir <= 0.01)


@pytest.mark.parametrize("digits", [2, 7], ids=["with ties", "without"])
def test_the_metrics_are_pyeers(digits):
    from pyeer.cmc_stats import get_cmc_curve
    from pyeer.eer_stats import calculate_roc, get_decidability_value, get_eer_values

    rng, subjects = np.random.default_rng(0), np.arange(300) // 6
    embeddings = generated(rng, subjects, np.ones(50)).astype(np.float32)
    scores, mates = embeddings @ embeddings.T, subjects[:, None] == subjects
    genuine, impostor = (scores[np.triu(kind, 1)].astype(float).round(digits) for kind in (mates, ~mates))
    ours = metrics.of_scores(genuine, impostor)
    thresholds, fmr, fnmr = calculate_roc(genuine, impostor)
    at_eer, eer_low, eer_high, _ = get_eer_values(fmr, fnmr)
    assert thresholds[at_eer - 2] < ours["threshold_at_eer"] <= thresholds[at_eer + 1]
    for name, rate in (("threshold_at_fmr_1", 0.01), ("threshold_at_fmr_0.1", 0.001)):
        assert_is_the_lowest_threshold(ours[name], thresholds, fmr <= rate)
    # pyeer brackets the EER between two thresholds, and takes the FMR that is nearest, where ours may not exceed it.
    assert eer_low - 1e-9 <= ours["eer"] <= eer_high + 1e-9
    assert ours["fnmr_at_fmr_1"] == pytest.approx(fnmr[fmr <= 0.01].min())
    assert ours["fnmr_at_fmr_0.1"] == pytest.approx(fnmr[fmr <= 0.001].min())
    assert ours["d_prime"] == pytest.approx(
        get_decidability_value(genuine.mean(), genuine.std(), impostor.mean(), impostor.std())
    )

    is_probe = np.arange(300) % 6 > 0
    ranked = pairs.score_pairs(embeddings, subjects, subjects < 0, is_probe).results["all"]
    candidates = {
        probe: ([subjects[probe]], sorted(enumerate(scores[probe, ~is_probe]), key=lambda match: -match[1]))
        for probe in np.flatnonzero(is_probe)
    }
    assert ranked.cmc == pytest.approx(get_cmc_curve(candidates, 50))


def test_one_odd_image_does_not_narrow_the_intervals_of_a_model_whose_scores_lie_close_together():
    rng, subjects = np.random.default_rng(0), np.arange(180) // 6
    spread = generated(rng, subjects, np.ones(30))
    close = np.column_stack([spread, np.append(0, np.full(179, 30))])
    close /= np.linalg.norm(close, axis=1, keepdims=True)
    one, other = (
        reportable(pairs.score_pairs(each, subjects, subjects < 0).results["all"]).metrics for each in (spread, close)
    )
    assert other["eer_high"] - other["eer_low"] == pytest.approx(one["eer_high"] - one["eer_low"], rel=0.3)


def test_with_no_true_difference_the_paired_interval_covers_zero_as_often_as_it_says():
    subjects, covered = np.arange(150) // 5, []
    for seed in range(120):
        rng = np.random.default_rng(seed)
        strengths = rng.uniform(0.5, 1.5, 30)  # some subjects are hard for both models
        shared = generated(rng, subjects, strengths)
        models = [shared + 0.7 * generated(rng, subjects, strengths) for _ in range(2)]
        one, other = (
            pairs.score_pairs(each / np.linalg.norm(each, axis=1, keepdims=True), subjects, subjects < 0).results["all"]
            for each in models
        )
        found = [comparisons.difference(metric, one, other).interval for metric in ("auc", "eer", "fnmr_at_fmr_1")]
        covered.append([interval.low <= 0 <= interval.high for interval in found])
    assert np.mean(covered, axis=0) == pytest.approx([0.95] * 3, abs=0.045)


@pytest.mark.parametrize(
    ("numbers", "texts"),
    [
        ((-0.0123, -0.02, -0.004), ("-0.012", "-0.020 to -0.004")),
        ((-0.0002, -0.00051, 0.00011), ("-0.0002", "-0.0005 to +0.0001")),
        ((-0.0, np.nan, np.nan), ("0", "too few subjects for an interval")),
    ],
)
def test_a_small_difference_is_written_with_enough_decimals(numbers, texts):
    assert comparisons.written(*numbers) == texts


def test_the_roc_is_exact_and_ends_where_the_impostor_pairs_do():
    rng, subjects = np.random.default_rng(0), np.arange(90) // 3
    embeddings = generated(rng, subjects, np.ones(30)).astype(np.float32)
    scores, mates = embeddings @ embeddings.T, subjects[:, None] == subjects
    genuine, impostor = scores[np.triu(mates, 1)], np.sort(scores[np.triu(~mates)])[::-1]
    fmr, accepted = curves.roc_points(pairs.score_pairs(embeddings, subjects, subjects < 0).results["all"].curve)
    assert fmr.min() == 1 / len(impostor)
    assert accepted[1:] == pytest.approx([(genuine > impostor[round(rate * len(impostor))]).mean() for rate in fmr[1:]])


@pytest.mark.parametrize(
    ("subjects", "given", "withheld", "note"),
    [
        ([0, 0, *range(1, 30)], [], ["auc", "rank_1"], "too few pairs"),
        ([0] * 9, [], ["auc", "rank_1"], "too few probes or subjects to rank"),
        (
            [0] * 9 + [1] * 9,
            ["auc", "rank_1"],
            ["auc_low", "rank_1_low", "rank_5", "fnmr_at_fmr_1"],
            "too few subjects for an interval",
        ),
    ],
)
def test_metrics_that_rest_on_too_little_are_withheld(subjects, given, withheld, note):
    subjects = np.array(subjects)
    embeddings = generated(np.random.default_rng(0), subjects, np.ones(30))
    result = reportable(pairs.score_pairs(embeddings, subjects, subjects < 0).results["all"])
    assert [name for name in given + withheld if name in result.metrics] == given
    assert note in result.note


def test_a_perfect_metric_has_an_interval_that_follows_the_number_of_subjects():
    subjects = np.arange(40) // 4
    embeddings = generated(np.random.default_rng(0), subjects, np.ones(10), noise=0.01)
    values = reportable(pairs.score_pairs(embeddings, subjects, subjects < 0).results["all"]).metrics
    assert (values["rank_1"], values["rank_1_low"]) == (1, pytest.approx(0.69, abs=0.005))


def test_too_many_genuine_pairs_are_refused():
    with pytest.raises(InputError, match="at most"):
        pairs.check_size(np.zeros(10_000))
