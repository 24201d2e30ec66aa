import pandas as pd
import pytest

from curate.ear_sets.reading import read_set
from curate.errors import InputError
from tests.kit import spreadsheet_forms


def tree(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return root


@pytest.mark.parametrize(
    ("kind", "paths", "expected"),
    [
        ("ami", ["subset-1/000_back_ear.jpg", "subset-1/000_left_ear.JPG"], ["000 left -", "000 right -"]),
        ("IITD-II", ["001_1.bmp", "Thumbs.db"], ["001 right -"]),
        ("earvn", ["Images/098.A/098 (1).jpg", "Images/099.B/099 (1).jpg", "Description.txt"], ["098 - m", "099 - f"]),
        ("uerc", ["Train Dataset/0001/01.png", "Test Dataset/0002/01.png", "Test Dataset/files.txt"], ["0002 - -"]),
        ("awex", [f"{number:03d}/01.png" for number in range(1, 321)], [f"{number} - -" for number in range(101, 321)]),
        (
            "awex",
            [f"{number:03d}/01.png" for number in range(1, 247)],
            [f"{number:03d} - -" for number in range(1, 247)],
        ),
        ("uerc", [f"Test Dataset/{n:04d}/01.png" for n in range(1, 190)], [f"{n:04d} - -" for n in range(1, 181)]),
        ("uerc-all", [f"Test Dataset/{n:04d}/01.png" for n in range(1, 190)], [f"{n:04d} - -" for n in range(1, 190)]),
        ("wput", ["a/1.jpg", "b/1.jpg"], ["a - -", "b - -"]),
    ],
)
def test_layouts(tmp_path, kind, paths, expected):
    table = read_set(kind, tree(tmp_path, *paths))[1].fillna("-")
    assert (table.subject + " " + table.side + " " + table.gender).tolist() == expected


def test_uerc_2023_trains_without_its_awe_subjects_whatever_it_is_called(tmp_path):
    tree(tmp_path, "data/public/0100/1.png", "data/public/0101/1.jpg")
    (tmp_path / "data/public_annotations.csv").write_text("cid\tgender\tethnicity\n100\tm\t1\n101\tf\t2\n")
    for root in (tmp_path, tmp_path / "data/public"):
        family, table = read_set("folder", root, training=True)
        assert (family, table[["subject", "gender", "ethnicity"]].to_numpy().tolist()) == (
            "uerc2023",
            [["0101", "f", "2"]],
        )
    assert len(read_set("uerc", tmp_path)[1]) == 2


def test_earvn_splits_sixty_forty(tmp_path):
    tree(tmp_path, *(f"Images/00{subject}.A/{number}.jpg" for subject in (1, 2) for number in range(10)))
    train, test = (set(read_set(f"earvn-{part}", tmp_path)[1].path) for part in ("train", "test"))
    assert (len(train), len(test), train & test) == (12, 8, set())


def test_a_manifest(tmp_path):
    (tmp_path / "m.csv").write_text("Path;Subject;Side;Role\nx\\1.png;007;L;gallery\nx/2.png;007;;Probe\n")
    table = read_set("wput", tmp_path / "m.csv")[1].fillna("-")
    assert table[["path", "subject", "side", "role"]].to_numpy().tolist() == [
        [str(tmp_path / "x/1.png"), "007", "left", "gallery"],
        [str(tmp_path / "x/2.png"), "007", "-", "probe"],
    ]


def test_the_iitd_download_gives_iitd_ii_alone(tmp_path):
    tree(tmp_path, "ear/raw/001_1.bmp", "ear/processed/125/001_1.bmp", "ear/processed/221/001_1.bmp")
    for root in (tmp_path, tmp_path / "ear", tmp_path / "ear/processed", tmp_path / "ear/processed/221"):
        assert read_set("iitd", root)[1].path.tolist() == [str(tmp_path / "ear/processed/221/001_1.bmp")]
    (tmp_path / "ear/processed/221").rename(tmp_path / "ear/processed/second")
    with pytest.raises(InputError, match="several sets under the same names"):
        read_set("iitd", tmp_path)


def test_iitd_sorted_into_a_folder_per_subject_keeps_all_subjects(tmp_path):
    assert read_set("iitd", tree(tmp_path, "001/001_1.bmp", "221/221_1.bmp"))[1].subject.tolist() == ["001", "221"]


@pytest.mark.parametrize("kind", ["uerc", "folder"])
def test_uerc_inside_wrappers(tmp_path, kind):
    tree(tmp_path, "UERC 2019/Dataset/Train Dataset/0001/01.png", "UERC 2019/Dataset/Test Dataset/0002/01.png")
    assert read_set(kind, tmp_path)[1].subject.tolist() == ["0002"]
    assert read_set(kind, tmp_path, training=True)[1].subject.tolist() == ["0001"]


@pytest.mark.parametrize(
    ("labels", "gender"),
    [("", "-"), ("cid\tgender\n101\tf\n", "f"), ("cid\n101\n", "-"), ("id\tsex\n101\tf\n", "-"), ("cid\nx\n", "-")],
)
def test_uerc_2023_does_without_its_labels(tmp_path, labels, gender):
    tree(tmp_path, "download/data/public/0101/1.jpg")
    (tmp_path / "download/data/public_annotations.csv").write_text(labels)
    table = read_set("uerc", tmp_path, training=True)[1].fillna("-")
    assert table[["subject", "gender"]].to_numpy().tolist() == [["0101", gender]]


def test_annotated_sets_keep_their_splits_and_a_manifests_folds_are_none(tmp_path):
    tree(tmp_path, "awe/train/001/01.png", "awe/test/002/01.png")
    for folder in tmp_path.glob("awe/*/*"):
        (folder / "annotations.json").write_text('{"data": {"01": {"file": "01.png", "d": "l"}}}')
    assert read_set("awe", tmp_path / "awe")[1].split.tolist() == ["test", "train"]
    (tmp_path / "m.csv").write_text("path,subject,split\na.png,a,1\nb.png,b,2")
    assert read_set("x", tmp_path / "m.csv")[1].split.isna().all()


def test_other_counts_than_the_published_ones_are_named(tmp_path, caplog):
    poses = ("back", "down", "front", "left", "right", "up", "zoom")
    tree(tmp_path, *(f"{subject:03d}_{pose}_ear.jpg" for subject in range(100) for pose in poses))
    read_set("ami", tmp_path)
    assert not caplog.text
    (tmp_path / "000_up_ear.jpg").unlink()
    read_set("ami", tmp_path)
    assert "has 699 images of 100 subjects, but ami was published with 700 images of 100 subjects" in caplog.text


def test_a_manifest_reads_the_same_however_it_is_saved(tmp_path):
    table = pd.DataFrame({"path": ["José/1.png", "b/2.png"], "subject": [334, 7], "side": ["left", "right"]})
    for form, saved in spreadsheet_forms(table).items():
        (tmp_path / "m.csv").write_bytes(saved)
        assert read_set("x", tmp_path / "m.csv")[1][["path", "subject", "side"]].to_numpy().tolist() == [
            [str(tmp_path / "José/1.png"), "334", "left"],
            [str(tmp_path / "b/2.png"), "7", "right"],
        ], form
