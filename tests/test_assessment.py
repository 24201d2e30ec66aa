import json

from tests.kit import curate


def test_the_shipped_side_classifier_and_aligner_on_the_benchmarks(data, tmp_path):
    curate("assess", "--data", data, "--out", tmp_path, "--part", "side", "--part", "aligner")
    figures = json.loads((tmp_path / "figures.json").read_text())
    right, total = map(int, figures["side"]["awe sides right"].split()[0].split("/"))
    assert total == 999
    assert right >= 997
    assert figures["aligner"]["mean iou"] >= 0.85
