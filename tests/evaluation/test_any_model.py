"""`verify` on anyone's recogniser, and on several at once."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest

import curate as api
from curate.curation.prepare import to_size
from curate.files.pixels import read_pixels
from curate.reports import latex, legends
from curate.reports.figure_style import column_figure
from tests.kit import curate, outside, save

SUBJECTS = 8
EARS_PER_SUBJECT = 4
LONG_NAME = "iresnet100_arcface_webface4m_aligned_subject-side_seed0_ep25"


@pytest.fixture(scope="module")
def crops(tmp_path_factory):
    """Write a blotchy pattern for each subject, under noise. In the manifest, only the last subject is a woman."""
    root, rng, lines = tmp_path_factory.mktemp("crops"), np.random.default_rng(0), []
    for subject in range(SUBJECTS):
        pattern = rng.integers(60, 200, (6, 4, 3))
        for number in range(EARS_PER_SUBJECT):
            pixels = (pattern + rng.integers(-55, 55, pattern.shape)).repeat(10, 0).repeat(10, 1)
            save(pixels.astype(np.uint8), root / f"s{subject}/{number}.png")
            lines.append((f"s{subject}/{number}.png", f"s{subject}", "right", "f" if subject == SUBJECTS - 1 else "m"))
    pd.DataFrame(lines, columns=["path", "subject", "side", "gender"]).to_csv(root / "list.csv", index=False)
    return root


def blotches(ears):
    return np.stack([to_size(ear, (6, 4), "stretch").ravel() - 130.0 for ear in ears])


@pytest.fixture
def embeddings(crops):
    paths = pd.read_csv(crops / "list.csv").path
    return pd.DataFrame({"path": paths, "embedding": list(blotches([read_pixels(crops / path) for path in paths]))})


def verify(crops, tmp_path, *arguments, status=0):
    return curate("verify", *arguments, "--dataset", f"set={crops}/list.csv", "--out", tmp_path / "out", status=status)


def test_a_file_and_a_function_give_the_same_metrics_and_their_overlap_is_unknown(crops, embeddings, tmp_path):
    as_windows_wrote_it = embeddings.assign(path=".\\" + embeddings.path.str.replace("/", "\\")).sample(
        frac=1, random_state=0
    )
    as_windows_wrote_it.to_parquet(tmp_path / "mine.parquet")
    models = {"file": tmp_path / "mine.parquet", "function": blotches}
    settings = api.VerifySettings(
        model=models, dataset=f"set={crops}/list.csv", out=tmp_path / "out", scores=True, report=False
    )
    results = api.verify(settings).set_index(["model", "protocol"])
    assert results.auc["file", "all"] == results.auc["function", "all"] > 0.9
    assert set(results.cross_dataset) == set(results.shared_with_training) == {"unknown"}
    assert (pd.read_csv(tmp_path / "out/comparisons.csv").difference == 0).all()

    unit = np.stack(embeddings.embedding) / np.linalg.norm(np.stack(embeddings.embedding), axis=1, keepdims=True)
    assert np.loadtxt(tmp_path / "out/scores/file/set.txt") == pytest.approx(unit @ unit.T, abs=1e-5)
    assert (tmp_path / "out/scores/file/set_probes.txt").read_text().split() == embeddings.path.tolist()
    groups = pd.read_csv(tmp_path / "out/groups.csv").query("model == 'file' and protocol == 'all'").set_index("group")
    assert (groups.note["f"], np.isnan(groups.rank_1["f"])) == ("too few subjects", True)

    shutil.copy(tmp_path / "out/embeddings/file/set.parquet", tmp_path / "written.parquet")
    assert "unknown" in verify(crops, tmp_path, tmp_path / "written.parquet", "--no-report")
    assert pd.read_csv(tmp_path / "out/results.csv").auc.iloc[-1] == pytest.approx(results.auc["file", "all"])
    assert [path.name for path in tmp_path.glob("out/[esc]*/**/*")] == ["set.parquet"]
    assert "would be replaced" in verify(crops, tmp_path, tmp_path / "out/embeddings/set.parquet", status=2)


@pytest.mark.parametrize(
    ("change", "message", "status"),
    [
        (lambda table: table.drop(index=5), "missing embeddings for 1 image of set: s1/1.png", 2),
        (lambda table: pd.concat([table, table[5:6]]), "several embeddings for s1/1.png", 2),
        (
            lambda table: pd.concat([table, table[:1].assign(path="s9/0.png")]),
            "1 extra embedding, of no image that is scored: s9/0.png",
            0,
        ),
        (
            lambda table: table.assign(embedding=table.embedding * np.where(table.index == 5, np.nan, 1)),
            "1 NaN or zero embedding: s1/1.png",
            2,
        ),
        (
            lambda table: table.assign(embedding=table.embedding.where(table.index != 5, None)),
            "missing or not 72 long: s1/1.png",
            2,
        ),
        (lambda table: table.assign(embedding="text"), "must be a list of numbers", 2),
    ],
)
def test_a_faulty_embedding_is_named(crops, embeddings, tmp_path, change, message, status):
    change(embeddings).to_parquet(tmp_path / "mine.parquet")
    assert message in verify(crops, tmp_path, tmp_path / "mine.parquet", "--no-report", status=status)


def test_a_file_of_embeddings_has_its_ears_rated_only_on_request(crops, embeddings, tmp_path):
    embeddings.to_parquet(tmp_path / "mine.parquet")
    for options, attributes in (([], {"gender"}), (["--quality"], {"gender", "quality", "yaw"})):
        verify(crops, tmp_path, tmp_path / "mine.parquet", *options)
        assert set(pd.read_csv(tmp_path / "out/groups.csv").attribute) == attributes
        assert pd.read_csv(tmp_path / "out/discard.csv").empty == (not options)


def test_a_users_own_files_are_never_removed(crops, embeddings, tmp_path):
    embeddings.to_parquet(tmp_path / "mine.parquet")
    (tmp_path / "out/embeddings").mkdir(parents=True)
    own = shutil.copy(tmp_path / "mine.parquet", tmp_path / "out/embeddings")
    assert "is not a verification" in verify(crops, tmp_path, tmp_path / "mine.parquet", status=2)
    os.remove(own)
    os.rmdir(tmp_path / "out/embeddings")
    verify(crops, tmp_path, tmp_path / "mine.parquet", "--no-report")
    shutil.copy(tmp_path / "mine.parquet", own)
    verify(crops, tmp_path, tmp_path / "mine.parquet", "--no-report")
    assert os.path.exists(own)


def test_a_function_that_fails_on_an_image_or_gives_another_shape_is_named(crops, tmp_path):
    def attempt(model):
        api.verify(api.VerifySettings(model=model, dataset=f"set={crops}/list.csv", out=tmp_path / "out"))

    with pytest.raises(api.CurateError, match=r"NaN or zero embeddings for 1 image: s0/2\.png"):
        attempt(lambda ears: blotches(ears) * np.where(np.arange(len(ears)) == 2, np.nan, 1)[:, None])
    with pytest.raises(api.InputError, match=r"a row of numbers for each crop in the list that it gets \(32 crops\)"):
        attempt(lambda ears: blotches(ears)[0])


@pytest.fixture(scope="module")
def compared(crops, tmp_path_factory):
    home = tmp_path_factory.mktemp("compared")
    api.EarModel("shipped-small").export_onnx(home / "100%_mine$.onnx")
    paths = pd.read_csv(crops / "list.csv").path
    vectors = blotches([read_pixels(crops / path) for path in paths])
    pd.DataFrame({"path": paths, "embedding": list(vectors)}).to_parquet(home / "blotches.parquet")
    models = ("shipped-small", home / "100%_mine$.onnx", "timm:resnet18", f"{LONG_NAME}={home}/blotches.parquet")
    verify(crops, home, *models, "--size", "64x32")
    return home / "out"


def test_one_command_compares_every_kind_of_model(compared):
    results = pd.read_csv(compared / "results.csv").query("protocol == 'same_side'").set_index("model")
    assert set(results.cross_dataset) == {"unknown"}
    assert results.auc["100%_mine$.onnx"] == pytest.approx(results.auc["shipped-small"], abs=1e-3)
    costs = pd.read_csv(compared / "models.csv").set_index("model")
    assert (costs.parameters["timm:resnet18"], costs.ms_per_ear.isna().tolist()) == (11_176_512, [False] * 3 + [True])
    pairs = pd.read_csv(compared / "comparisons.csv").query("protocol == 'same_side' and metric == 'auc'")
    row = pairs.set_index(["model", "other"]).loc["shipped-small", LONG_NAME]
    assert (len(pairs), row.better) == (6, LONG_NAME)
    assert row.low < row.difference == pytest.approx(results.auc["shipped-small"] - results.auc[LONG_NAME])
    assert {path.name for path in compared.glob("figures/*.pdf")} == {
        f"set_{kind}.pdf" for kind in ("roc", "det", "cmc", "open_set", "discard")
    }
    assert len(list(compared.glob("figures/*/set_scores.pdf"))) == 4
    discard = pd.read_csv(compared / "discard.csv").query("discarded == 0").set_index("model").fnmr
    assert discard.to_dict() == pytest.approx(results.fnmr_at_fmr_1.to_dict())


def test_its_table_and_figures_compile_with_latex(compared, tmp_path):
    shutil.copytree(compared, tmp_path, dirs_exist_ok=True)
    body = r"\input{table}\includegraphics{figures/set_roc}"
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{body}\end{{document}}"
    )
    assert "Output written" in outside(
        "pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex", cwd=tmp_path
    )
    assert r"100\%\_mine\$.onnx$^\ddagger$" in (tmp_path / "table.tex").read_text()


def test_its_page_names_models_data_and_files_and_fits_a_phone(compared, crops, browser):
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto((compared / "report.html").as_uri())
    assert page.title() == f"shipped-small, 100%_mine$.onnx, timm:resnet18, {LONG_NAME} on set"
    assert str(crops) in page.inner_text("body")
    assert page.locator(".pairs figcaption").first.inner_text().count(".png, right") == 2
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert f"{LONG_NAME}\nin AUC" in page.locator("table:has-text('Better')").nth(2).inner_text()
    assert page.locator(".plots img").first.bounding_box()["width"] > 330


@pytest.mark.parametrize("label", ["W" * 59, LONG_NAME, "resnet"], ids=len)
def test_a_legend_of_any_length_leaves_the_plot_its_size_and_stays_on_the_page(label):
    with column_figure() as figure:
        axes = figure.subplots()
        legends.add_below(figure, axes.plot([0, 1], [[0] * 4, [1] * 4]), [label] * 4)
        figure.draw_without_rendering()
        legend, plot = (
            each.get_window_extent().transformed(figure.dpi_scale_trans.inverted())
            for each in (figure.legends[0], axes)
        )
    assert 0 <= legend.x0 < legend.x1 <= figure.get_figwidth()
    assert 0 <= legend.y0 < legend.y1 < plot.y0
    assert min(plot.width, plot.height) > 2.2


def test_a_name_that_no_font_or_latex_can_show_is_replaced_by_its_number():
    assert [legends.drawable(name, "model 2") for name in ("Réseau", "Сеть", "a\U0010fffd")] == [
        "Réseau",
        "Сеть",
        "model 2",
    ]
    assert [latex.as_latex(name, "model 2") for name in ("Réseau", "耳廓网络")] == ["Reseau", "model 2"]


def test_names_that_are_not_utf_8_are_written_with_escapes(crops, tmp_path):
    home = tmp_path / os.fsdecode(b"caf\xe9")
    root = shutil.copytree(crops, home / "set", ignore=shutil.ignore_patterns("*.csv"))
    (root / "s0").rename(root / os.fsdecode(b"Jos\xe9"))
    printed = curate("verify", "shipped-small", "--dataset", f"set={root}", "--out", home / "out")
    assert b"32 images" in printed.encode()
    with (home / "out/embeddings/set.parquet").open("rb") as file:
        assert "Jos\\xe9" in set(pd.read_parquet(file).subject)
