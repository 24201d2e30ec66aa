import shutil

import pytest

from curate.reviewing import mongo
from tests.kit import need, started


@pytest.fixture(autouse=True)
def mongod():
    need(shutil.which("mongod"), "mongod is not on PATH")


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
