"""Put a finished run's counts, selection and warnings into words.

All of it comes from the run's record. A build prints the whole summary; the report, `export` and `review` show parts.
"""

import shlex
from typing import Any, cast

from curate.cleaning import no_ear_causes
from curate.cleaning.selection import minimums_in_words
from curate.files.text import counted
from curate.runs.reasons import REASONS
from curate.runs.record import DecidedRecord, Funnel

_MAX_NAMES_SHOWN = 20
_MAX_FORMATS_SHOWN = 6


def _not_read_label(funnel: Funnel, status: str) -> str:
    """Return the label of the photos that have this status, with their commonest file extensions."""
    formats = list(funnel.get("unreadable_formats", {}).get(status, {}).items())
    shown = [f"{count:,} {name}" for name, count in formats[:_MAX_FORMATS_SHOWN]]
    if len(formats) > _MAX_FORMATS_SHOWN:
        shown.append("...")
    return f"  not read: {status}" + (f" ({', '.join(shown)})" if shown else "")


def summary(record: DecidedRecord, run: str) -> str:
    """Return the text that a build prints when it is done."""
    funnel = record.funnel
    rows = [
        ("photos", funnel["photos"]),
        *((_not_read_label(funnel, status), count) for status, count in funnel["unreadable"].items()),
        ("  with a kept ear", funnel["photos_with_a_kept_ear"]),
        ("ears detected", funnel["ears"]),
        *((f"  dropped: {reason} ({REASONS[reason]})", count) for reason, count in funnel["dropped"].items() if count),
        ("kept", funnel["kept"]),
        ("  left", funnel["left"]),
        ("  right", funnel["right"]),
        ("  selected for the final release", funnel["selected"]),
    ]
    lines = [f"{label:<56}{count:>10,}" for label, count in rows]
    where = shlex.quote(run)
    return "\n".join(
        [
            *lines,
            "",
            *about_the_selection(record),
            *warnings(record),
            f"Report: {run}/report.html",
            f"Next:   curate review {where}",
            f"        curate export {where} --format csv --out release",
            f"        curate train {where} --out runs/model",
        ]
    )


def about_the_selection(record: DecidedRecord) -> list[str]:
    """Return a line for each split of the final release, which says how many subjects it has."""
    selection = cast(dict[str, Any], record.selection)
    if selection["problem"]:
        return []
    lines = []
    for split in ("train", "val", "test"):
        if split not in selection:
            continue
        held = selection.get("held", {}).get(split, 0)
        if eligible := selection[f"eligible_{split}_subjects"]:
            subjects = f"{len(selection[split]) - held:,} of the {counted(eligible, 'subject')}"
        else:
            subjects = "no subject" if held else "empty; there is no subject"
        line = f"Final {split} split: {subjects} with {minimums_in_words(record.rules, split)}"
        if held:
            line += f", and {held:,} with fewer whom the last release holds in place"
        counts = {"gender": selection.get("genders", {}), record.rules.balance: selection.get("balanced", {})}
        for attribute, by_split in counts.items():
            if groups := by_split.get(split):
                line += f"; by {attribute}: " + ", ".join(f"{count:,} {group}" for group, count in groups.items())
        lines.append(f"{line}.")
    if selection.get("held"):
        lines.append("If that release was only a trial, --forget-releases applies the minimums to everyone.")
    return lines


def warnings(record: DecidedRecord) -> list[str]:
    """Return a sentence for each thing about the run that its user should know or put right."""
    found = no_ear_causes.explanations(record)
    if problem := record.selection["problem"]:
        found.append(f"No final release: {problem}.")
    lost = record.funnel.get("released_but_dropped", {})
    if by_rules := [
        f"{count:,} for {reason}" for reason, count in lost.items() if reason not in ("excluded", "review")
    ]:
        found.append(f"The rules now drop ears of the last release: {', '.join(by_rules)}.")
    if unknown := record.unmatched_exclusions:
        nearest = record.nearest_names
        shown = [f"{line!r}" + (f" (did you mean {nearest[line]}?)" if nearest.get(line) else "") for line in unknown]
        lines_name = counted(len(unknown), "line of the exclusion list names", "lines of the exclusion list name")
        found.append(f"{lines_name} nothing in this run: {', '.join(shown[:_MAX_NAMES_SHOWN])}.")
    if count := record.funnel.get("unfit_face_boxes", 0):
        found.append(
            f"The source's face box is on no face in {counted(count, 'photo')}, and is not used there. "
            "Were the photos resized or cut after the boxes were made?"
        )
    if record.embedder is None:
        found.append(
            "This run has no quality or identity_score yet; curate build --filter-only adds them from its crops."
        )
    elif not record.rules.identity:
        found.append("Ears that are unlike their subject's others are kept; --identity drops or marks them.")
    if count := record.funnel["unreadable"].get("unreadable", 0):
        found.append(f"Files or folders could not be opened ({count:,} in all); the next build tries them again.")
    return found + about_decisions(record)


def about_decisions(record: DecidedRecord) -> list[str]:
    """Return the warnings that a reviewer can act on."""
    found = []
    if count := record.unmatched_decisions:
        decisions_fit = counted(count, "review decision fits", "review decisions fit")
        found.append(f"{decisions_fit} no ear now; such decisions are kept, and listed in unmatched_decisions.csv.")
    if count := record.funnel["copies_elsewhere"]:
        fate = "are kept as released" if record.as_released else "are dropped as conflict until a reviewer keeps them"
        photos_have = counted(count, "photo has", "photos have")
        found.append(f"{photos_have} a copy under another subject or split; the ears in such photos {fate}.")
    if count := record.funnel.get("doubtful_identity", 0):
        ears = counted(count, "kept ear")
        found.append(f"{ears} may be someone else's; such ears are marked until a reviewer decides.")
    if count := record.funnel.get("undecided_pairs", 0):
        pairs = counted(count, "pair")
        found.append(f"{pairs} of subjects may be one person; decide in a review, or in same_person.csv.")
    if unknown := record.unmatched_same_person:
        found.append(
            f"same_person.csv names subjects that are not in this run: {', '.join(unknown[:_MAX_NAMES_SHOWN])}."
        )
    return found
