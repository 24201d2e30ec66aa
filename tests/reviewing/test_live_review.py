import shutil
import signal

import pytest

from curate.reviewing import mongo
from tests.kit import curate, ears_of, need, started, wait_for


@pytest.fixture(autouse=True)
def mongod():
    need(shutil.which("mongod"), "mongod is not on PATH")


def test_an_exclusion_during_a_review_takes_out_its_ears_and_nothing_else(run, tmp_path):
    log, subjects = tmp_path / "log", ("--subject", "007", "--subject", "NA")
    with (
        log.open("w") as output,
        started("curate.review", run, "--no-browser", "--port", 0, "--limit", 20, *subjects, stdout=output) as review,
    ):
        wait_for(lambda: "ears to review" in log.read_text() or review.poll() is not None)
        subject_of = ears_of(run).set_index("ear_id").folder

        def shown():
            return {subject_of[path.stem] for path in run.glob(".review/*.png")}

        assert shown() == {"007", "NA"}
        (tmp_path / "request.txt").write_text("007")
        curate("build", "--out", run, "--filter-only", "--exclude", tmp_path / "request.txt")
        wait_for(lambda: shown() == {"NA"})
        assert any(run.glob(".review/db/*"))
        review.send_signal(signal.SIGINT)
        assert review.wait(60) == 0, log.read_text()


def test_a_users_own_database_is_never_migrated(run, tmp_path):
    from pymongo import MongoClient

    with mongo.server(tmp_path, tmp_path) as uri, MongoClient(uri) as client:
        client.fiftyone.config.insert_one({"version": "0.14.0", "type": "fiftyone"})
        options = ("--no-browser", "--port", 0, "--database-uri", uri)
        with started("curate.review", run, *options, env={"FIFTYONE_DATABASE_ADMIN": "true"}) as review:
            printed = review.communicate(timeout=120)[0]
        assert review.returncode == 2, printed
        assert "leave out --database-uri" in printed
        assert client.fiftyone.config.find_one()["version"] == "0.14.0"
