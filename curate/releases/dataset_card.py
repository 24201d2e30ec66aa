"""Write the dataset card, which is a release's `README.md`.

The card tells the dataset's readers what it holds, how it was made, and how to rebuild the crops. `DatasetCard` gathers
the facts, and the Jinja template `dataset_card.md` beside this file holds the wording. Advice for the dataset's author
does not belong in the card; it goes to the terminal.
"""

import math
import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath
from typing import Any

import pandas as pd
import yaml
from jinja2 import Environment, PackageLoader, Template

from curate.cleaning.decisions import audit
from curate.cleaning.selection import minimums_in_words
from curate.exports.contents import RunPart
from curate.files.text import counted
from curate.releases.changes import Changes
from curate.releases.citation import Citation
from curate.releases.column_types import column_type
from curate.releases.protocol import MIN_SUBJECTS, PAIR_FILES, Protocol
from curate.releases.release_folder import ReleaseInfo
from curate.releases.writing_lists import list_columns
from curate.runs.reasons import REASONS
from curate.runs.released import Place

# A link may hold brackets in pairs, as a DOI does, and leaves the punctuation after it to the sentence.
_LINK_CHARACTERS = r"(?:[^\s<>|()]|\([^\s<>|()]*\))"
_LINK_OR_MARKUP = re.compile(rf"(?P<link>https?://{_LINK_CHARACTERS}+(?<![.,;:!?'\"]))|[\\`*_\[\]<>|&~#]")
_VGGFACE2 = "VGGFace2 (Cao, Shen, Xie, Parkhi and Zisserman, 2018)"
_KNOWN_SOURCES = {"vggface2": _VGGFACE2, "demo": "Three portraits that come with scikit-image and Matplotlib"}


@dataclass(frozen=True)
class DatasetCard:
    """Everything that the card says about a release. `str` gives the card as Markdown."""

    citation: Citation
    info: ReleaseInfo  # what `release.json` holds
    parts: Sequence[RunPart]  # each run, with the ears that it gives to the release
    ears: pd.DataFrame
    lists: list[str]  # the paths of the lists of ears that are not empty
    statistics: pd.DataFrame
    by_attribute: pd.DataFrame
    protocol: Protocol | None  # None without test ears
    figures: list[str]  # the paths of the histograms
    changes: Changes | None  # None without --since
    software_url: str | None  # where to get earcurate

    @property
    def abstract(self) -> str:
        """A short summary of the release, which the card, `CITATION.cff` and `croissant.json` share."""
        ears = counted(len(self.ears), "ear")
        subjects = counted(self.ears.subject.nunique(), "subject")
        version = self.parts[0].record.versions["earcurate"]
        source = f" The photos are from: {self.citation.source.removesuffix('.')}." if self.citation.source else ""
        return f"Boxes, sides and long axes of {ears} of {subjects}, model-labelled with earcurate {version}.{source}"

    def __str__(self) -> str:
        with_final = any(path.startswith("final/") for path in self.lists)
        pairs_by_kind = self.protocol.pairs if self.protocol else {}
        return _template().render(
            card=self,
            runs=[self._facts_of_run(part, number) for number, part in enumerate(self.parts)],
            with_final=with_final,
            reasons=REASONS,
            pairs={PAIR_FILES[kind]: pairs for kind, pairs in pairs_by_kind.items()},
            min_subjects=MIN_SUBJECTS,
            front_matter=self._front_matter(),
        )

    def _front_matter(self) -> str:
        """Return the YAML that tells Hugging Face's `load_dataset` which files to read, and their columns' types."""
        features = [{"name": name, "dtype": column_type(name)} for name in list_columns(self.parts)]
        configs = []
        for place in (Place.AUTOMATIC, Place.FINAL):
            paths = [PurePosixPath(path) for path in self.lists if path.startswith(place)]
            files = [{"split": path.stem, "path": str(path)} for path in paths]
            config = {"config_name": place.value, "default": place == Place.AUTOMATIC, "data_files": files}
            if files:
                configs.append(config | {"keep_default_na": False, "na_values": [""], "features": deepcopy(features)})
        entries = {"configs": configs}
        return yaml.safe_dump(entries, allow_unicode=True, sort_keys=False, default_flow_style=None, width=math.inf)

    def _facts_of_run(self, part: RunPart, number: int) -> dict[str, Any]:
        """Return the template's values for one run. `number` is the run's position among the parts."""
        released_run, rules = self.info.runs[number], part.record.rules
        splits = set(self.ears.split[self.ears.run == part.name].unique())
        # The automatic lists hold every ear, so the crops are rebuilt from them and not from those in final/.
        lists_of_run = [path for path in self.lists if path.removesuffix(".csv").removeprefix("automatic/") in splits]
        return {
            "name": part.name,
            "record": part.record,
            "released": released_run,
            "rebuild": released_run.rebuild_command(lists_of_run) if lists_of_run else None,
            "known_source": known_source(part),
            "audit": audit.outcome(part.run),
            "minimums": {split: minimums_in_words(rules, split) for split in ("train", "test")},
            "left_out_for_other_runs": part.left_out.reason.value_counts().sort_index().to_dict(),
        }


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("curate.releases", "."), trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"text": as_text, "with_commas": "{:,}".format, "counted": counted}
    return environment.get_template("dataset_card.md")


def known_source(part: RunPart) -> str | None:
    """Return how to credit the source of a run's photos, or None if the photos are the user's own collection."""
    return _KNOWN_SOURCES.get(part.record.source)


def as_text(value: object) -> str:
    """Return a user's text on one line, with every character that Markdown or HTML would act on escaped.

    A web address becomes a link instead, since an escape inside it would change where it leads.
    """
    return _LINK_OR_MARKUP.sub(
        lambda match: f"<{match[0]}>" if match["link"] else f"\\{match[0]}", " ".join(str(value).split())
    )
