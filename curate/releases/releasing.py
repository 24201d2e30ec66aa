"""Write all the files of a release.

This is the entry point of the package. `write_release` first writes the lists of ears, because their digest decides the
version. From the same ears it then makes the evaluation protocol, the statistics, the histograms, the changes since an
earlier release, the dataset card and the citation files. `SHA256SUMS` comes last, since it covers all the others.

The ears come from *parts*. A part is one run's contribution to the release; see `curate.exports.contents`.
"""

import datetime
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from curate.exports import contents
from curate.exports.contents import RunPart
from curate.files.spreadsheet import as_csv
from curate.files.text import counted
from curate.releases import changes, citation, croissant, fingerprints, history, protocol, release_folder, statistics
from curate.releases.adopting import EarlierRelease
from curate.releases.changes import Changes
from curate.releases.citation import Citation
from curate.releases.dataset_card import DatasetCard, known_source
from curate.releases.distributions import write_figures
from curate.releases.protocol import Protocol
from curate.releases.release_folder import ReleasedRun, ReleaseInfo
from curate.releases.settings import ReleaseSettings
from curate.releases.writing_lists import released_ears, write_lists
from curate.runs.released import Place

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WrittenRelease:
    """What the caller needs to report a new release and to store it in the runs' history."""

    info: ReleaseInfo
    ears: int  # how many
    folds: dict[str, int]  # each test subject's fold in the protocol
    date: datetime.date  # on which these lists were first written
    changes: Changes | None  # None without --since


def write_release(
    parts: Sequence[RunPart], settings: ReleaseSettings, earlier: EarlierRelease | None, out: Path
) -> WrittenRelease:
    """Write a release of these parts into the empty folder `out`, and return a summary of it.

    The ears of `earlier` need the column `ear_id_now`; see `Changes.between`.
    """
    fingerprints.write(parts, out)
    ears = released_ears(parts)
    lists = write_lists(parts, ears, out)
    digest = release_folder.digest_of_lists(out)
    before = earlier.folder if earlier else None
    version = history.choose_version(parts, digest, settings.version, before.info if before else None, settings.replace)
    info = ReleaseInfo(version=version, digest=digest, runs=list(map(ReleasedRun.of, parts)))
    card = DatasetCard(
        citation=_citation(settings, version, parts),
        info=info,
        parts=parts,
        ears=ears,
        lists=lists,
        statistics=statistics.whole(ears),
        by_attribute=statistics.by_attribute(ears, parts),
        protocol=_protocol(parts, ears),
        figures=write_figures(ears, out),
        software_url=settings.software_url,
        changes=Changes.between(earlier.folder.info.version, earlier.ears, ears, parts) if earlier else None,
    )
    date = history.first_written(parts, digest)
    _write_descriptions(card, date, out)
    _write_checksums(out)
    return WrittenRelease(info, len(ears), card.protocol.folds.to_dict() if card.protocol else {}, date, card.changes)


def announce(written: WrittenRelease, settings: ReleaseSettings) -> None:
    """Tell the user the version and the changes, and what to put right before they publish the release."""
    log.info(f"This is version {written.info.version}. {written.changes or ''}".strip())
    if 0 < len(written.folds) < protocol.MIN_SUBJECTS:
        log.info(
            f"Its protocol has only {counted(len(written.folds), 'test subject')}, too few to compare recognisers on; "
            f"it needs {protocol.MIN_SUBJECTS}."
        )
    wanted = ("title", "authors", "licence", "url", "date", "software_url")
    if unset := [f"--{name.replace('_', '-')}" for name in wanted if name not in settings.model_fields_set]:
        log.info(f"Before you publish it, give {', '.join(unset)}, or a recipe like pipelines/release.toml.")


def _citation(settings: ReleaseSettings, version: str, parts: Sequence[RunPart]) -> Citation:
    """Return the release's citation. Without `--source`, it names the photos' sources if all of them are known."""
    sources = dict.fromkeys(map(known_source, parts))  # each once, in order
    default_source = None if None in sources else "; ".join(map(str, sources))
    return Citation(
        title=settings.title,
        version=version,
        authors=tuple(dict.fromkeys(settings.authors)),
        licence=settings.licence,
        source=settings.source or default_source,
        url=settings.url,
        doi=settings.doi,
        released=settings.date,
    )


def _protocol(parts: Sequence[RunPart], ears: pd.DataFrame) -> Protocol | None:
    """Return the evaluation protocol for the test split, or None if that split has no ears.

    It uses the ears of the final lists. In a release without final lists, it uses those of the automatic lists.
    """
    is_tested = ears.split == "test"
    if contents.has_final(parts):
        is_tested &= ears.place == Place.FINAL
    tested = ears[is_tested]
    if tested.empty:
        return None
    tested = tested[["ear_id", "subject", "side"]].assign(
        session=tested.subject + "/" + tested.session.fillna(tested.run + "/" + tested.folder + "/" + tested.file_img)
    )
    return Protocol.draw(tested, parts[0].record.rules.seed, history.earlier_folds(parts))


def _write_descriptions(card: DatasetCard, date: datetime.date, out: Path) -> None:
    """Write the files that describe the lists: the protocol, statistics, card, metadata and changes."""
    if card.protocol:
        card.protocol.write(out)
    described = card.lists + sorted(f"{protocol.FOLDER}/{path.name}" for path in out.glob(f"{protocol.FOLDER}/*"))
    files = {
        statistics.WHOLE: as_csv(card.statistics),
        statistics.BY_ATTRIBUTE: as_csv(card.by_attribute),
        release_folder.INFO: card.info.model_dump_json(indent=1).encode() + b"\n",
        release_folder.CARD: str(card).encode(),
        citation.FILE: card.citation.as_cff(card.abstract).encode(),
    }
    if card.changes:
        files[changes.FILE] = as_csv(card.changes.lines)
    for name, data in files.items():
        (out / name).write_bytes(data)
    croissant.write(out, described, card.citation, card.abstract, date)


def _write_checksums(out: Path) -> None:
    """Write `SHA256SUMS` for every file in `out`, in the form that `sha256sum -c` reads."""
    paths = sorted(path for path in out.rglob("*") if path.is_file())
    lines = [f"{release_folder.checksum(path)}  {path.relative_to(out).as_posix()}\n" for path in paths]
    (out / release_folder.CHECKSUMS).write_bytes("".join(lines).encode())
