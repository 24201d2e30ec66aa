"""The review without its App."""

import importlib.util
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curate import open_run
from curate.cleaning.decisions import audit
from curate.reviewing.queue import choose_queue
from curate.reviewing.review_session import ReviewSession, RunRebuiltError
from curate.runs.run import Run
from tests.kit import CLONE, curate, ears_of


def session_of(run, limit=20, **options):
    return ReviewSession(open_run(run), choose_queue(Run(run), limit, **options), options.get("audit"))


def queue_cards(session):
    return session.cards_of(session.queued.of_rows(session.queue.rows).ear_id)


def test_the_queue_is_bounded_and_the_most_doubtful_come_first(finished):
    ears = ears_of(finished)
    queued = ears.iloc[choose_queue(Run(finished), 10).rows]
    assert queued.photo.nunique() <= 10
    assert queued.doubt.is_monotonic_decreasing
    assert queued.doubt.iloc[0] == ears.doubt.max()
    assert set(ears.folder[choose_queue(Run(finished), 1000, ["007"]).rows]) == {"007"}


def test_without_mongodb_one_line_says_what_to_install(run, monkeypatch):
    own = Path(importlib.util.find_spec("fiftyone").origin).parent / "db/bin/mongod"
    if own.exists():
        pytest.skip("FiftyOne has its own mongod here")
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("FIFTYONE_DATABASE_URI", raising=False)
    assert "conda-forge mongodb" in curate("review", run, "--port", 0, status=2)


WORDS = st.sampled_from(["keep", "reject", "left", "right", "undo", "confirm", "take back"])


@settings(max_examples=3)
@given(st.lists(st.tuples(WORDS, st.integers(0, 3)), min_size=4, max_size=10))
def test_the_verdict_on_screen_is_the_one_that_is_exported(run, actions):
    session, earlier = session_of(run), []
    ear_ids = [card["ear_id"] for card in queue_cards(session)]
    for word, number in actions:
        before = queue_cards(session)
        if word != "take back" and (saved := session.decide([ear_ids[number]], word)).ear_count:
            earlier.append((saved.action, before))
        elif word == "take back" and earlier:
            action, before = earlier.pop()
            session.take_back(action)
            assert queue_cards(session) == before
    stored = open_run(run).ears().set_index("ear_id").fillna({"reason": ""})
    for card in queue_cards(session):
        ear = stored.loc[card["ear_id"]]
        assert (card["verdict"] == "kept", card["reason"] or "", card["side"]) == (ear.kept, ear.reason, ear.side)


def test_confirmed_ears_keep_their_verdicts_and_do_not_come_back(run):
    curate("build", "--out", run, "--filter-only", "--min-size", int(ears_of(run).width.median()))
    before, session = ears_of(run), session_of(run)
    confirmed = [card["ear_id"] for card in queue_cards(session)]
    assert session.decide(confirmed, "confirm").ear_count == len(confirmed)
    assert not {card["ear_id"] for card in queue_cards(session_of(run))} & set(confirmed)
    assert ears_of(run).kept.equals(before.kept)

    too_small = before.ear_id.isin(confirmed) & (before.failed.str.join(",") == "size")
    curate("build", "--out", run, "--filter-only", "--min-size", 1)
    assert too_small.any()
    assert ears_of(run).kept[too_small].all()


def test_a_subjects_ears_come_least_fitting_first(finished):
    scores = ears_of(finished).set_index("ear_id").identity_score
    cards = ReviewSession(Run(finished), choose_queue(Run(finished), 1)).subject_cards("007")
    assert len(cards) > 10
    assert scores[[card["ear_id"] for card in cards]].is_monotonic_increasing


def test_an_audit_goes_on_counts_only_new_decisions_and_lapses_with_the_rules(run):
    session = session_of(run, 1000)
    session.decide([card["ear_id"] for card in queue_cards(session)], "confirm")
    first = audit.draw(open_run(run), 4)
    ear_ids = list(first.sides)
    session = session_of(run, audit=first)
    assert session.progress()["decided"] == 0
    session.take_back(session.decide(ear_ids[2:3], "reject").action)
    session.decide(ear_ids[:1], "reject")
    session.decide(ear_ids[1:2], {"left": "right", "right": "left"}[first.sides[ear_ids[1]]])
    assert "unfinished: 2 have been judged" in str(audit.outcome(open_run(run)))

    again = audit.draw(Run(run), 5)
    assert list(again.sides)[:4] == ear_ids
    assert audit.draw(Run(run), 2) == again
    session_of(run, audit=again).decide(list(again.sides), "confirm")
    outcome = audit.outcome(open_run(run))
    assert (outcome.sampled, outcome.right, outcome.rejected, outcome.wrong_side) == (5, 3, 1, 1)
    curate("build", "--out", run, "--filter-only", "--min-ear-score", 0.5)
    assert audit.outcome(Run(run)) == audit.LapsedAudit(judged=5)
    assert len(audit.draw(Run(run), 5).sides.keys() & again.sides.keys()) < 3


def test_the_session_follows_other_commands_and_takes_back_none_of_their_decisions(run, tmp_path):
    session = session_of(run)
    ear = queue_cards(session)[0]["ear_id"]
    _, action = session.decide([ear], "keep")
    (tmp_path / "said.csv").write_text(f"ear_id,decision\n{ear},reject\n")
    curate("review", run, "--import-csv", tmp_path / "said.csv")
    curate("build", "--out", run, "--filter-only", "--min-size", 500)
    session.sync_with_run()
    assert session.take_back(action) == []
    assert {card["reason"] for card in queue_cards(session)} - {"ear_score"} == {"review", "size"}
    curate("build", "--out", run, "--workers", 1)
    with pytest.raises(RunRebuiltError):
        session.sync_with_run()


def test_a_tab_takes_back_nothing_that_another_tab_has_decided_too(run):
    session = session_of(run)
    ear = queue_cards(session)[0]["ear_id"]
    first, second = (session.decide([ear], "reject", tab).action for tab in ("one", "other"))
    assert session.take_back(first) == []
    assert session.take_back(second) == [ear]
    assert queue_cards(session)[0]["status"] == "✔ rejected: review"


def test_a_run_from_0_1_0_is_reviewed_with_its_decisions(tmp_path):
    session = session_of(shutil.copytree(CLONE / "tests/format_1/run", tmp_path / "run"))
    assert "✔ rejected: review" in {card["status"] for card in session.decided_cards()}
    assert {card["quality"] for card in queue_cards(session)} == {None}
