"""`verify` on other people's tables and lists of pairs, on sessions, and on the question of symmetry."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import curate as api
from curate.ear_sets.pair_lists import read_pairs
from curate.ear_sets.resolving import open_set
from curate.files.pixels import read_pixels
from curate.files.spreadsheet import ColumnNames
from tests.kit import curate, face, images_of, save, spreadsheet_forms, variant

PEOPLE = [f"{number:03d}" for number in range(1, 13)]
THEIR_COLUMNS = ["subject=CID", "path=Image", "side=LR"]
LFW_STYLE = "2\t5\n" + "".join(
    "".join(f"{one}\t1\t3\n" for one in fold) + "".join(f"{one}\t2\t012\t4\n" for one in fold)
    for fold in (PEOPLE[:5], PEOPLE[5:10])
)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Write five noisy copies of a pattern for each person. The even ones, their left ears, share only half of it."""
    root, rng = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    for person in PEOPLE:
        right = rng.integers(60, 200, (6, 4, 3))
        left = np.vstack([right[:3], rng.integers(60, 200, (3, 4, 3))])
        for number in range(1, 6):
            pixels = (right if number % 2 else left) + rng.integers(-55, 55, right.shape)
            save(pixels.astype(np.uint8).repeat(10, 0).repeat(10, 1), root / person / f"{number:02d}.png")
    return root


@pytest.fixture
def root(pictures, tmp_path):
    return shutil.copytree(pictures, tmp_path / "set")


@pytest.fixture
def their_table():
    rows = [(person, f"{n:02d}", "F", "r" if n % 2 else "l") for person in PEOPLE for n in range(1, 6)]
    return pd.DataFrame(rows, columns=["CID", "Image", "Gender", "LR"])


def pattern(crops):
    return np.stack([crop[::10, ::10].ravel() - 130.0 for crop in crops])


def verify(dataset, out, **options):
    settings = {"model": pattern, "dataset": f"set={dataset}", "out": out, "quality": False, "report": False}
    return api.verify(api.VerifySettings(**settings | options)).set_index("protocol")


def test_a_table_with_other_headings_and_bare_names_reads_alike_in_every_form(root, their_table):
    forms = spreadsheet_forms(their_table)
    forms["without leading zeros"] = their_table.astype({"CID": int, "Image": int}).to_csv(index=False).encode()
    for name, data in forms.items():
        (root / "list.csv").write_bytes(data)
        table = open_set(str(root / "list.csv"), "all", columns=ColumnNames(THEIR_COLUMNS)).table
        assert table.path.tolist() == sorted(map(str, root.glob("*/*.png"))), name
        assert (table.subject.nunique(), table.side[:2].tolist(), set(table.gender)) == (12, ["right", "left"], {"f"})


def test_a_table_that_is_not_understood_says_what_to_write(root, their_table, tmp_path):
    their_table.to_csv(root / "list.csv", index=False)
    with pytest.raises(
        api.InputError, match=r"it has cid, image, gender, lr; .* --column path=THEIRS --column subject="
    ):
        verify(root / "list.csv", tmp_path / "out")
    with pytest.raises(api.InputError, match="--column side=RL: no table that is read has the column RL"):
        verify(root / "list.csv", tmp_path / "out", column=[*THEIR_COLUMNS[:2], "side=RL"])
    shutil.copy(root / "list.csv", tmp_path)
    with pytest.raises(api.InputError, match=r"none of the images .* exists"):
        verify(tmp_path / "list.csv", tmp_path / "out", column=THEIR_COLUMNS[:2])
    shutil.copy(root / "001/01.png", root / "001/01.bmp")
    with pytest.raises(api.InputError, match=r"01 may be 001/01\.bmp or 001/01\.png"):
        verify(root / "list.csv", tmp_path / "out", column=THEIR_COLUMNS)


def test_a_build_reads_and_remembers_other_headings(tmp_path, worker):
    for number in range(2):
        save(variant(number), tmp_path / f"photos/00{number}/1.jpg")
    (tmp_path / "photos/list.csv").write_text("CID,Image\n000,1\n001,1")
    (tmp_path / "who.csv").write_text("Nr;Geschlecht\n0;w\n1;m")
    build = ("build", "--out", tmp_path / "run", *worker)
    curate(*build, "--root", tmp_path / "photos/list.csv", "--column", "subject=CID", "--column", "path=Image")
    curate(*build, "--attributes", tmp_path / "who.csv", "--column", "subject=Nr", "--column", "gender=Geschlecht")
    assert images_of(tmp_path / "run")[["path", "gender"]].to_numpy().tolist() == [
        ["000/1.jpg", "f"],
        ["001/1.jpg", "m"],
    ]
    as_folders = ("--source", "folder", "--root", tmp_path / "photos", "--out", tmp_path / "other")
    assert "not used: list.csv" in curate("build", *as_folders, *worker)


def test_the_boxes_of_a_table_are_cut_out(root):
    (root / "list.csv").write_text(
        "path,subject,x,y,w,h\n001/01.png,a,10,20,20,30\n001/01.png,a,0,0,9,9\n002/01.png,b,90,0,9,9"
    )
    ears = open_set(str(root / "list.csv"), "all")
    (batch,) = ears.batches()
    whole = read_pixels(root / "001/01.png")
    assert [crop.tolist() for crop in batch.crops] == [whole[20:50, 10:30].tolist(), whole[:9, :9].tolist()]
    assert (ears.failures, ears.table.photo.nunique(), ears.table.path.nunique()) == ({2: "box_outside"}, 2, 3)


def test_the_pairs_of_a_list_are_scored_by_fold_and_as_a_whole(root, tmp_path, caplog):
    (root / "pairs.txt").write_text(LFW_STYLE)
    with pytest.raises(api.InputError, match=r"lists pairs; .* this file as --pairs"):
        verify(root / "pairs.txt", tmp_path / "out")
    assert "pairs" not in verify(root, tmp_path / "out").index
    assert "not used: pairs.txt" in caplog.text
    caplog.clear()
    found = verify(root, tmp_path / "out", pairs=root / "pairs.txt").loc["pairs"]
    assert "not used" not in caplog.text

    def cosine(*names):
        one, other = pattern([read_pixels(root / f"{name}.png") for name in names])
        return one @ other / np.linalg.norm(one) / np.linalg.norm(other)

    scores = [cosine(f"{one}/01", f"{one}/03") for one in PEOPLE[:10]] + [
        cosine(f"{one}/02", "012/04") for one in PEOPLE[:10]
    ]
    assert (found.genuine, found.impostor, found.auc) == (10, 10, roc_auc_score([1] * 10 + [0] * 10, scores))
    assert found.threshold_at_eer == pytest.approx((min(scores[:10]) + max(scores[10:])) / 2, abs=1e-4)
    folds = pd.read_csv(tmp_path / "out/folds.csv").set_index("fold")
    assert (folds.genuine[["1", "2"]].tolist(), folds.accuracy["mean"]) == ([5, 5], 1)


IMAGES = pd.DataFrame({"subject": ["Ann Lee", "Ann Lee", "bo"], "path": ["a/x_1.png", "a/x_2.png", "b/y_1.png"]})


@pytest.mark.parametrize(
    "text",
    [
        "Ann Lee\t1\t2\nAnn Lee\t2\tbo\t1",
        "My pairs;;;\r\n1;1;;\r\nann lee;1;2;\r\n;;;\r\nAnn Lee;0002;BO;1\r\n",
        "a/x_1.png a/x_2.png 1\na/x_2.png  b/y_1.png 0",
        "x_1.png,x_2.png\nx_2.png,y_1.png",
        "Path 1;Path 2;Genuine\n.\\a\\x_1.png;a/x_2.png;TRUE\na/x_2.png;b/y_1.png;false",
    ],
)
def test_lists_of_pairs_in_their_usual_forms(text, tmp_path):
    (tmp_path / "pairs.txt").write_bytes(text.encode("utf-16"))
    assert read_pairs(tmp_path / "pairs.txt", IMAGES, ColumnNames()).to_numpy().tolist() == [
        [0, 1, True, 1],
        [1, 2, False, 1],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Ann Lee\t1\t7\nAnn Lee\t2\tbo\t1", "line 1: Ann Lee has 0 images numbered 7"),
        ("2\t300\nAnn Lee\t1\t2\nAnn Lee\t2\tbo\t1", "announces 2 folds of 300 pairs of each kind, but has 2"),
        ("x_1.png,x_2.png,0\nx_2.png,y_1.png,0", "line 1: genuine '0' disagrees with the images' subjects"),
        ("x_1.png,x_2.png\nx_2.png,z.png", "line 2: path_2 'z.png' is not one image of the dataset"),
        ("x_1.png,x_2.png", "needs both pairs of one person and pairs of two people"),
    ],
)
def test_a_faulty_list_of_pairs_is_refused(text, message, tmp_path):
    (tmp_path / "pairs.txt").write_text(text)
    with pytest.raises(api.InputError, match=message):
        read_pairs(tmp_path / "pairs.txt", IMAGES, ColumnNames())


def test_same_side_is_compared_with_opposite_side_and_no_genuine_pair_lies_in_one_session(root, their_table, tmp_path):
    their_table.assign(Session=["May", "", "May", "", "June"] * 12).to_csv(root / "list.csv", index=False)
    results = verify(root / "list.csv", tmp_path / "out", column=THEIR_COLUMNS, report=True)
    assert results.genuine.tolist() == [12 * 3, 12 * 6, 12 * 9]
    sides = pd.read_csv(tmp_path / "out/symmetry.csv").set_index("metric")
    assert sides.difference["auc"] == pytest.approx(results.auc["same_side"] - results.auc["opposite_side"])
    assert 0 < sides.low["d_prime"] < sides.difference["d_prime"] < sides.high["d_prime"]
    assert sides.better[["eer", "d_prime"]].tolist() == ["same_side"] * 2
    assert (tmp_path / "out/figures/set_scores.pdf").read_bytes().startswith(b"%PDF")


def test_unseen_takes_every_subject_whom_the_model_was_not_trained_on(pictures, tmp_path):
    for person in PEOPLE[:2]:
        shutil.copytree(pictures / person, tmp_path / f"taught/another label {person}")
    tiny = ("--init", "shipped-small", "--steps", 1, "--batch-size", 2, "--no-compiled")
    curate("train", tmp_path / "taught", *tiny, "--out", tmp_path / "model")
    shutil.copytree(pictures, tmp_path / "set/train")
    (tmp_path / "set/test").mkdir()
    (tmp_path / "set/train/012").rename(tmp_path / "set/test/012")
    (tmp_path / "set/train/003").rename(tmp_path / "set/train/George_W_Bush")  # whom shipped-small has learned
    command = ("verify", tmp_path / "model", "--dataset", tmp_path / "set", "--out", tmp_path / "out", "--no-report")
    printed = curate(*command, "--split", "unseen")
    assert sorted(pd.read_parquet(tmp_path / "out/embeddings/folder.parquet").subject.unique()) == PEOPLE[3:]
    assert "left out 1 of 12 subjects, whose labels were trained on" in printed
    assert "left out 2 of 11 subjects, whose crops were trained on" in printed


def test_a_runs_own_subjects_answer_the_question_of_symmetry(finished, tmp_path):
    found = verify(
        finished, tmp_path / "out", model=lambda crops: [crop.mean((0, 1)) for crop in crops], split="unseen"
    )
    assert (set(found.subjects), set(found.sides)) == ({8}, {"classifier"})
    assert pd.read_csv(tmp_path / "out/symmetry.csv").low.notna().all()


def test_portraits_do_not_pass_as_ears(people, tmp_path):
    dataset = f"faces={people}/test"
    for command in (("verify", "shipped-small", "--dataset", dataset), ("train", people / "test")):
        assert "find the ears first, with curate build" in curate(*command, "--out", tmp_path / "out", status=2)
    assert not (tmp_path / "out").exists()
    with pytest.raises(api.InputError, match=r"photo of a head, .* curate\.find_ears"):
        api.EarModel("shipped-small").compare(api.find_ears(face())[0].crop, face())
