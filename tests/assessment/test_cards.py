import json
import re

import pytest

from tests.kit import CLONE, curate


def test_the_shipped_side_classifier_and_aligner_on_the_benchmarks(data, tmp_path):
    curate("assess", "--data", data, "--out", tmp_path, "--part", "side", "--part", "aligner")
    figures = json.loads((tmp_path / "figures.json").read_text())
    right, total = map(int, figures["side"]["awe sides right"].split()[0].split("/"))
    assert total == 999
    assert right >= 997
    assert figures["aligner"]["mean iou"] >= 0.85


def test_the_shipped_detector_and_ear_classifier_hold_their_cards_figures(data, tmp_path):
    curate("assess", "--data", data, "--out", tmp_path, "--part", "detector")
    figures = json.loads((tmp_path / "figures.json").read_text())["detector"]
    detector, classifier = ((CLONE / f"models/{kind}/README.md").read_text() for kind in ("detector", "ear-classifier"))
    on_card = re.search(r"AWE-W test, 250 photos \| (\S+) \| (\S+) \| (\S+)", detector).groups()
    assert [figures["awe-w test"][name] for name in ("box_ap50", "box_ap75", "mask_ap50")] == pytest.approx(
        list(map(float, on_card)), abs=0.01
    )
    passing = int(figures["awe-w found ears that pass the ear classifier"].partition("/")[0])
    assert passing == pytest.approx(int(re.search(r"that pass 0.8 \| (\d+)", classifier)[1]), abs=3)
