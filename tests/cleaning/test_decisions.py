import shutil

import pandas as pd
import pyarrow.dataset as ds
import pytest

from curate.cleaning.decisions import decision_file
from curate.cleaning.decisions.importing import import_csv
from curate.runs.run import Run
from tests.kit import assert_same_ears, curate, ears_of, images_of, info_of, spreadsheet_forms


def decide(run, tmp_path, text, status=0):
    (tmp_path / "mine.csv").write_bytes(text.encode())
    return curate("review", run, "--import-csv", tmp_path / "mine.csv", status=status)


def test_decisions_win_over_filters_and_survive_rebuilding(run, people, finished, tmp_path, worker):
    a, b, c = ears_of(run).query("kept and side == 'left'").ear_id[:3]
    decide(run, tmp_path, f"ear_id,decision,side\n{a},reject,\n{b},keep,\n{c},,right")
    curate("build", "--root", people, "--out", run, *worker, "--min-size", 1000)
    ears = ears_of(run).set_index("ear_id")
    assert (ears.reason[a], ears.index[ears.kept].tolist(), ears.side[c]) == ("review", [b], "right")
    assert info_of(run)["funnel"]["reviewed"] == 3
    decide(run, tmp_path, f"ear_id,decision\n{a},undo\n{b},undo\n{c},undo")
    curate("build", "--root", people, "--out", run, *worker, "--reset-rules")
    assert_same_ears(run, finished)


def test_a_decision_follows_a_moved_box_or_is_reported(run, people, tmp_path, worker):
    rejected = ears_of(run).query("kept and side == 'left'")[:10]
    decide(run, tmp_path, rejected.assign(decision="reject")[["ear_id", "decision"]].to_csv())
    lost = decision_file.read(Run(run))[:1].assign(x=0, x2=9, ear_id="e0")
    decision_file.append(Run(run), lost)
    printed = curate("build", "--root", people, "--out", run, *worker, "--search-size", 288)
    now = ears_of(run).query("reason == 'review'")
    assert (
        now[["folder", "file_img", "side"]].to_numpy().tolist()
        == rejected[["folder", "file_img", "side"]].to_numpy().tolist()
    )
    assert set(now.ear_id) != set(rejected.ear_id)
    assert "1 review decision fits no ear" in printed
    assert pd.read_csv(run / "unmatched_decisions.csv").ear_id.tolist() == ["e0"]


def test_every_spreadsheet_form_imports_the_same(run, tmp_path):
    ears = ears_of(run).drop_duplicates("folder")
    table = ears[["folder", "file_img", "num_object"]].assign(decision="Reject")
    for saved in spreadsheet_forms(table).values():
        (tmp_path / "mine.csv").write_bytes(saved)
        (run / "decisions.csv").unlink(missing_ok=True)
        import_csv(Run(run), tmp_path / "mine.csv")
        assert decision_file.read(Run(run))[["ear_id", "folder", "decision"]].to_numpy().tolist() == [
            [ear.ear_id, ear.folder, "reject"] for ear in ears.itertuples()
        ]


def test_a_bad_line_imports_nothing(run, tmp_path):
    ear = ears_of(run).ear_id[0]
    assert "line 3: decision 'maybe'" in decide(run, tmp_path, f"ear_id,decision\n{ear},keep\n{ear},maybe", 2)
    assert "a different decision" in decide(run, tmp_path, f"ear_id,decision\n{ear},keep\n{ear},reject", 2)
    assert "leading zeros" in decide(run, tmp_path, "folder,file_img,num_object,decision\n7,0000_01.jpg,0,keep", 2)
    assert not (run / "decisions.csv").exists()


def test_exclusion_erases_crops_sticks_and_can_be_lifted(run, people, finished, tmp_path, worker):
    listed = (
        "\ufeff# requests\r\n7\r\n\r\njosé ñ;# asked in May\r\ntrain\\NA\\0001_01.JPG\r\nn000001,0002_01\r\nnobody\r\n"
    )
    (tmp_path / "out.txt").write_bytes(listed.encode())
    assert "'nobody'" in curate("build", "--out", run, "--filter-only", "--exclude", tmp_path / "out.txt")
    curate("build", "--root", people, "--out", run, *worker)
    ears = ears_of(run)
    named = ears.folder.isin(["007", "José Ñ"]) | (ears.folder + "/" + ears.file_img).isin(
        ["NA/0001_01.jpg", "n000001/0002_01.jpg"]
    )
    assert ((ears.reason == "excluded") == named).all()
    assert ears["mask"][named].isna().all()
    stored = (
        ds.dataset(list(map(str, run.glob("shards/*.parquet"))))
        .to_table(["ear_id", "crop"])
        .to_pandas()
        .dropna(subset="ear_id")
    )
    assert set(stored.ear_id[stored.crop.isna()]) == set(ears.ear_id[named])
    assert "José" not in (run / "report.html").read_text().split(">Funnel</h2>")[1]
    decide(run, tmp_path, f"ear_id,decision\n{ears.ear_id[named].iloc[0]},keep")
    assert not ears_of(run).kept[named].any()

    (run / "decisions.csv").unlink()
    (run / "exclude.txt").write_text("")
    assert "restore their crops" in curate("export", run, "--out", tmp_path / "release", status=2)
    curate("build", "--root", people, "--out", run, *worker)
    assert_same_ears(run, finished)


def test_sorting_the_file_changes_no_verdict_and_loses_no_note(run, tmp_path):
    ear, other = ears_of(run).query("kept").ear_id[:2]
    for word in ("reject", "undo", "reject", "keep"):
        decision_file.append(Run(run), lines_for(run, [ear], decision=word))
    table = pd.read_csv(run / "decisions.csv", dtype=str).assign(note="=mine")
    table.sort_values("decision").to_csv(run / "decisions.csv", index=False, sep=";")
    decide(run, tmp_path, f"ear_id,decision\n{other},reject")
    assert ears_of(run).set_index("ear_id").kept[[ear, other]].tolist() == [True, False]
    assert pd.read_csv(run / "decisions.csv").note.tolist()[:4] == ["'=mine"] * 4


def test_sorted_lines_of_one_second_are_refused(run, tmp_path):
    ear = ears_of(run).ear_id[0]
    times = ["2025-01-01T10:00:05Z", "2025-01-01T10:00:00Z", "2025-01-01T10:00:05Z"]
    lines = lines_for(run, [ear] * 3, decision=["keep", "keep", "reject"]).assign(time=times)
    lines[decision_file.COLUMNS].to_csv(run / "decisions.csv", index=False)
    assert "give the last one a later time" in curate("export", run, "--out", tmp_path / "release", status=2)


def lines_for(run, ear_ids, decision):
    ears = ears_of(run).set_index("ear_id").loc[ear_ids].reset_index()
    return ears.assign(decision=decision, side="", perceptual_hash=images_of(run).perceptual_hash[ears.photo].array)


@pytest.mark.parametrize(
    "header", ["ear_id,decisions,side", "ear_id,verdict,side", "ear_id,decision,hand", "ear_id,drop,side"]
)
def test_a_misnamed_column_imports_nothing(run, tmp_path, header):
    assert "would be ignored" in decide(run, tmp_path, f"{header}\n{ears_of(run).ear_id[0]},reject,left", 2)
    assert not (run / "decisions.csv").exists()


def test_an_earlier_release_does_not_reverse_later_corrections(run, tmp_path):
    curate("export", run, "--out", tmp_path / "release")
    release = pd.read_csv(tmp_path / "release/automatic/test.csv").query("side == 'left'")[:3]
    corrected, edited, rejected = release.ear_id
    decide(run, tmp_path, f"ear_id,side\n{corrected},right")
    checked = release.assign(side=["left", "right", "left"], decision=["", "", "reject"])
    decide(run, tmp_path, checked.to_csv(index=False))
    ears = ears_of(run).set_index("ear_id")
    assert (ears.side[corrected], ears.side[edited], ears.reason[rejected]) == ("right", "right", "review")
    assert "older or newer" in decide(run, tmp_path, checked.assign(reviewed=True).to_csv(index=False), 2)


def test_a_runs_decisions_go_into_another(run, finished, tmp_path):
    a, b, c = ears_of(run).query("kept and side == 'left'").ear_id[:3]
    decide(run, tmp_path, f"ear_id,decision,side\n{a},reject,\n{b},reject,\n{c},,right")
    decide(run, tmp_path, f"ear_id,decision\n{b},undo")
    other = shutil.copytree(finished, tmp_path / "other")
    for _ in range(2):
        curate("review", other, "--import-csv", run / "decisions.csv")
    assert_same_ears(other, run)
    assert (other / "decisions.csv").read_bytes() == (run / "decisions.csv").read_bytes()
