import json
import re
import shutil
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from curate import EarModel
from tests.kit import CLONE, curate, save, variant


@pytest.fixture(scope="module", autouse=True)
def each_batch_embedded_once():
    """Let the tests share what a model has made of the same crops, since AWE takes `shipped` over a minute."""
    embed_crops, known = EarModel.embed_crops, {}

    def remembering(model, crops, alignments=()):
        key = model.folder.path, model.aligned, tuple(hash(crop.tobytes()) for crop in crops)
        if key not in known:
            known[key] = embed_crops(model, crops, alignments)
        return known[key].copy()

    with mock.patch.object(EarModel, "embed_crops", remembering):
        yield


def test_the_shipped_side_classifier_and_aligner_on_the_benchmarks(data, tmp_path):
    curate("assess", "--data", data, "--out", tmp_path, "--part", "side", "--part", "aligner")
    metrics = json.loads((tmp_path / "figures.json").read_text())
    right, total = map(int, metrics["side"]["awe sides right"].split()[0].split("/"))
    assert total == 999
    assert right >= 997
    assert metrics["aligner"]["mean iou"] >= 0.85


def test_the_shipped_detector_and_ear_classifier_hold_their_cards_metrics(data, tmp_path):
    curate("assess", "--data", data, "--out", tmp_path, "--part", "detector")
    metrics = json.loads((tmp_path / "figures.json").read_text())["detector"]
    detector, classifier = ((CLONE / f"models/{kind}/README.md").read_text() for kind in ("detector", "ear-classifier"))
    on_card = re.search(r"AWE-W test, 250 photos \| (\S+) \| (\S+) \| (\S+)", detector).groups()
    assert [metrics["awe-w test"][name] for name in ("box_ap50", "box_ap75", "mask_ap50")] == pytest.approx(
        list(map(float, on_card)), abs=0.01
    )
    passing = int(metrics["awe-w found ears that pass the ear classifier"].partition("/")[0])
    assert passing == pytest.approx(int(re.search(r"that pass 0.8 \| (\d+)", classifier)[1]), abs=3)


def test_quality_beats_the_simpler_measures_on_awe(data, tmp_path):
    for name in ("awe", "vggface2"):
        (tmp_path / name).symlink_to(data / name)
    curate("assess", "--data", tmp_path, "--out", tmp_path / "out", "--part", "quality")
    awe = json.loads((tmp_path / "out/figures.json").read_text())["quality"]["awe"]
    at_30 = {measure: curve[2] for measure, curve in awe["relative fnmr"].items()}
    assert min(at_30, key=at_30.get) == "quality"
    card = (CLONE / "models/quality/README.md").read_text()
    assert at_30["quality"] == pytest.approx(
        float(re.search(r"\| AWE,[^|]*\| [\d.]+ \| \**([\d.]+)", card)[1]), abs=0.02
    )


@pytest.mark.parametrize("model", ["shipped", "shipped-small"])
def test_a_shipped_recogniser_holds_its_cards_metrics(model, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = curate("verify", model, "--dataset", f"awe={data}/awe", "--no-report", "--no-quality")
    assert "awe: cross-dataset: a search by ears for this set's people left 290 people out" in printed
    found = pd.read_csv(f"runs/{model}-verification/results.csv").set_index("protocol").loc["same_side"]
    card = (CLONE / f"models/{model}/README.md").read_text()
    auc, fnmr = (float(re.search(rf"\| AWE {name} \| ([\d.]+)", card)[1]) for name in ("AUC", "FNMR at FMR 1%"))
    assert found.auc == pytest.approx(auc, abs=0.001)
    thresholds = re.search(r"\| AWE \| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \|", card).groups()
    measured = found[["threshold_at_eer", "threshold_at_fmr_1", "threshold_at_fmr_0.1"]]
    assert measured.tolist() == pytest.approx(list(map(float, thresholds)), abs=0.003)
    assert found.fnmr_at_fmr_1 == pytest.approx(fnmr, abs=0.005)

    ears = pd.read_parquet(f"runs/{model}-verification/embeddings/awe.parquet")
    embeddings, subjects = np.stack(ears.embedding), ears.subject.to_numpy()
    assert (embeddings @ embeddings.T)[subjects[:, None] != subjects].max() < 0.95


def test_a_set_that_was_not_searched_for_is_not_called_cross_dataset(tmp_path):
    for number in range(6):
        save(variant(number)[130:220, 255:310], tmp_path / f"mine/{number % 2}/{number}.png")
    printed = curate("verify", "shipped-small", "--dataset", f"mine={tmp_path}/mine", "--out", tmp_path / "out")
    assert set(pd.read_csv(tmp_path / "out/results.csv").cross_dataset) == {"unknown"}
    assert "curate train --without mine=PATH" in printed
    assert "curate overlap RUN --dataset mine=PATH" in (tmp_path / "out/report.html").read_text()


def test_the_shipped_recogniser_and_its_offspring_know_their_training_sets(finished, tmp_path):
    for number, subject in enumerate(["George_W_Bush", "Laura_Bush", "Nobody_Known"] * 2):
        save(variant(number)[130:220, 255:310], tmp_path / f"news/{subject}/{number}.png")
    printed = curate("train", tmp_path / "news", "--steps", 1, "--batch-size", 2, "--out", tmp_path / "tuned")
    assert "inherits the terms (non-commercial research only) of shipped, and counts as trained on" in printed
    assert "start fresh: none" in printed
    shutil.rmtree(tmp_path / "news/Nobody_Known")
    sets = ("--dataset", f"news={tmp_path}/news", "--dataset", f"run={finished}", "--no-report")
    for name, model in (("first", "shipped"), ("second", tmp_path / "tuned")):
        curate("verify", model, *sets, "--out", tmp_path / name)
        shared = pd.read_csv(tmp_path / name / "results.csv").groupby("dataset").shared_with_training.first()
        assert "2 subjects" in shared["news"]
        assert "the source of their photos" in shared["run"]
