"""Write a verification's folder."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from curate.evaluation import curves
from curate.evaluation.models.embedding_file import paths_below
from curate.evaluation.models.loading import as_file_name
from curate.evaluation.results import Results
from curate.evaluation.scored import Scored
from curate.evaluation.settings import VerifySettings
from curate.evaluation.verification_report import Figures, write_report
from curate.files import outputs
from curate.files.location import Location
from curate.files.spreadsheet import as_csv
from curate.progress import with_progress
from curate.reports import latex, plots

_EMBEDDINGS = "embeddings"
_FIGURES = "figures"
_SCORES = "scores"
_SCORES_AT_ONCE = 2**22


def write_results(results: Results, settings: VerifySettings) -> None:
    """Write all of a verification's files. `results.csv` comes last, so a folder that has it is complete."""
    out, has_several = settings.out_folder, len(results.models) > 1
    _clear(out)
    for each in results.scored:
        of_model = _subfolder(each, results)
        _write_embeddings(each, _new_file(out, _EMBEDDINGS, of_model, f"{each.dataset}.parquet"))
        if settings.scores:
            _write_scores(each, partial(_new_file, out, _SCORES, of_model))
    tables = {"groups": results.groups, "unread": results.unread, "discard": results.discard}
    tables["symmetry"] = results.symmetry
    tables["models"] = results.costs.reset_index()
    if has_several:
        tables["comparisons"] = results.comparisons
    if results.lists:
        tables["folds"] = results.folds
    for name, table in tables.items():
        (out / f"{name}.csv").write_bytes(as_csv(table))
    (out / "table.tex").write_text(latex.as_table(list(_latex_rows(results))), encoding="ascii")
    if settings.report or has_several:
        figures = _write_figures(results, partial(_new_file, out, _FIGURES), with_svg=settings.report)
        if settings.report:
            write_report(out / "report.html", results, figures)
    Location(out).write("results.csv", as_csv(results.whole))


def _subfolder(scored: Scored, results: Results) -> str:
    """Return the name of the folder for one model's own files, which is empty if there is no other model."""
    return as_file_name(scored.model.name) if len(results.models) > 1 else ""


def _latex_rows(results: Results) -> Iterator[latex.DatasetRows]:
    for dataset in results.by_dataset:
        protocol = results.shown_protocol(dataset)
        rows = [
            latex.ModelRow(
                each.model.name,
                each.scores.results[protocol].metrics,
                each.overlap.is_cross_dataset,
                results.costs.loc[each.model.name],
            )
            for each in dataset
        ]
        yield latex.DatasetRows(dataset[0].dataset, protocol, rows)


def _clear(out: Path) -> None:
    """Remove an earlier verification's files.

    Its marker file lists the files that it wrote in its subfolders, so a user's own files there stay.
    """
    mark = out / outputs.VERIFICATION_MARK
    listed = set(mark.read_text().splitlines()) if mark.exists() else set()
    (out / _EMBEDDINGS).mkdir(parents=True, exist_ok=True)
    inner = [path for folder in (_EMBEDDINGS, _FIGURES, _SCORES) for path in (out / folder).rglob("*")]
    for path in inner:
        if _mark_line(out, path) in listed:
            path.unlink()
    mark.write_text("")
    for name in ("results.csv", *outputs.VERIFICATION_FILES):
        (out / name).unlink(missing_ok=True)
    for folder in [*filter(Path.is_dir, inner), *out.glob(f"{_SCORES}/")]:
        if not any(folder.iterdir()):
            folder.rmdir()


def _mark_line(out: Path, path: Path) -> str:
    return ascii(path.relative_to(out).as_posix())


def _new_file(out: Path, *parts: str) -> Path:
    """Return the path for a new file in a subfolder, after listing it in the marker file."""
    path = out.joinpath(*parts)
    path.parent.mkdir(parents=True, exist_ok=True)
    with (out / outputs.VERIFICATION_MARK).open("a") as mark:
        mark.write(_mark_line(out, path) + "\n")
    return path


def _write_embeddings(scored: Scored, path: Path) -> None:
    columns = {name: pa.array(scored.embedded.table[name], pa.string()) for name in ("path", "subject", "side")}
    vectors = pa.FixedSizeListArray.from_arrays(scored.embeddings.ravel(), scored.embeddings.shape[1])
    with path.open("wb") as file:
        pq.write_table(pa.table(columns | {"embedding": vectors}), file)


def _write_scores(scored: Scored, new: Callable[[str], Path]) -> None:
    """Write the score matrix: a line for each probe and a column for each gallery image, both sorted by path."""
    table = scored.embedded.table
    listed = table[["role"]].assign(path=paths_below(scored.embedded.ears)).reset_index(drop=True).sort_values("path")
    probes, gallery = (listed[listed.role != other] for other in ("gallery", "probe"))
    for name, own in (("probes", probes), ("gallery", gallery)):
        new(f"{scored.dataset}_{name}.txt").write_text("".join(own.path + "\n"), encoding="utf-8")
    columns = scored.embeddings[gallery.index].T
    with new(f"{scored.dataset}.txt").open("wb") as file:
        for rows in np.array_split(probes.index.to_numpy(), len(probes) * len(gallery) // _SCORES_AT_ONCE + 1):
            np.savetxt(file, scored.embeddings[rows] @ columns, fmt="%.6f", delimiter="\t")


def _write_figures(results: Results, new: Callable[..., Path], with_svg: bool) -> dict[str, Figures]:
    """Write the plots as PDF files, and return them as SVG, by dataset."""

    def written(draw: plots.Draw, *path: str) -> bytes:
        forms = plots.drawn(draw, ["pdf", "svg"] if with_svg else ["pdf"])
        if forms:
            new(*path).write_bytes(forms["pdf"])
        return forms.get("svg", b"")

    shown = {}
    for dataset in with_progress(results.by_dataset, "drawing", len(results.by_dataset), "dataset"):
        name, overlaid = dataset[0].dataset, curves.overlaid(dataset, results.shown_protocol(dataset))
        shown[name] = Figures(
            overlaid={kind: written(draw, f"{name}_{kind}.pdf") for kind, draw in overlaid.items()},
            scores=[
                written(curves.score_distributions(each), _subfolder(each, results), f"{name}_scores.pdf")
                for each in dataset
            ],
        )
    return shown
