"""The HTTP interface between the plugin's JavaScript and the review session."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, NonNegativeInt, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router

from curate.errors import CurateError, InputError
from curate.reviewing.pictures import Pictures
from curate.reviewing.review_session import ReviewSession, Word

T = TypeVar("T")
PREFIX = "/earcurate"
_NO_STORE = {"cache-control": "no-store"}  # an excluded photo must not outlive the review in a browser's cache


class _Query(BaseModel):
    """The JSON body of a request. Each route reads only the fields that it needs."""

    session: str = ""  # the id of the review session that the page knows; empty in its first request
    since: int = 0  # the review session's version that the page has seen
    ear_ids: list[str] = []
    word: Word | None = None
    action: NonNegativeInt | None = None
    subject: str = ""
    other: str = ""
    decision: Literal["same", "different"] | None = None


class Api:
    """The routes that the page calls. Each route has the name of its method."""

    def __init__(self, session: ReviewSession, pictures: Pictures) -> None:
        self._session, self._pictures = session, pictures

    def router(self) -> Router:
        questions = (
            self.queue,
            self.changes,
            self.subject,
            self.decided,
            self.decide,
            self.take_back,
            self.likeness,
            self.pair,
        )
        return Router(
            [
                *(Route(f"{PREFIX}/{each.__name__}", self._endpoint(each), methods=["POST"]) for each in questions),
                Route(f"{PREFIX}/crop/{{ear_id}}", self.crop),
                Route(f"{PREFIX}/photo/{{ear_id}}", self.photo),
            ]
        )

    def queue(self, query: _Query) -> dict[str, Any]:
        """Return the queue's cards, the ear ids of each view, the subjects, and the pairs of subjects."""
        session = self._session
        ears = session.queued.of_rows(session.queue.rows)
        views = {name: members[ears.row] & (ears.reason != "excluded") for name, members in session.queue.views.items()}
        return {
            **self._listing(session.queue_cards()),
            "views": {name: ears.ear_id[members].tolist() for name, members in views.items() if members.any()},
            "subjects": session.subjects.names,
            "pairs": session.subjects.pairs,
        }

    def changes(self, query: _Query) -> dict[str, Any]:
        """Return nothing of its own: `_endpoint` adds the changed cards to every answer."""
        return {}

    def subject(self, query: _Query) -> dict[str, Any]:
        """Return the cards of one subject's ears."""
        return self._listing(self._session.subject_cards(query.subject))

    def decided(self, query: _Query) -> dict[str, Any]:
        """Return the cards of all the ears that have a decision."""
        return self._listing(self._session.decided_cards())

    def decide(self, query: _Query) -> dict[str, Any]:
        """Save a decision, and return the number of its ears and the action number that takes it back."""
        if len(self._session.ears_of(query.ear_ids)) < len(set(query.ear_ids)):
            raise InputError("Some of these ears are no longer in the review; reload the page.")
        count, action = self._session.decide(query.ear_ids, _required(query.word))
        return {"count": count, "action": action}

    def take_back(self, query: _Query) -> dict[str, Any]:
        """Take back an action, and return the ids of the restored ears."""
        return {"ear_ids": self._session.take_back(_required(query.action))}

    def likeness(self, query: _Query) -> dict[str, Any]:
        """Return the evidence on two subjects, from the ears that the page names."""
        return {"likeness": self._session.subjects.likeness(query.subject, query.other, query.ear_ids)}

    def pair(self, query: _Query) -> dict[str, Any]:
        """Save whether two subjects are the same person, and return all the pairs."""
        self._session.decide_pair(query.subject, query.other, _required(query.decision))
        return {"pairs": self._session.subjects.pairs}

    def crop(self, request: Request) -> Response:
        """Return an ear's crop, or status 404."""
        session = self._session
        ear_id = request.path_params["ear_id"]
        with session.lock:
            best = session.subjects.best_ears
            ears = best[best.ear_id == ear_id]
            ears = ears if len(ears) else session.ears_of([ear_id])
            if ears.empty:
                return _image_response(None)
            if not self._pictures.crop_path(ear_id).exists():
                self._pictures.write_crops(ears)
            return _image_response(self._pictures.crop_path(ear_id))

    def photo(self, request: Request) -> Response:
        """Return an ear's photo, or status 404."""
        session = self._session
        ear_id = request.path_params["ear_id"]
        with session.lock:
            photos = session.ears_of([ear_id])
            photos = photos if len(photos) else session.subjects.photo_of(ear_id)
            if photos.empty:
                return _image_response(None)
            path = self._pictures.photo_path(photos.content_hash.iloc[0])
            if not path.exists():
                self._pictures.write_photo_unless_archived(photos)
            return _image_response(path)

    def _listing(self, cards: list[Any]) -> dict[str, Any]:
        """Return these cards together with the best ears of their subjects."""
        best = self._session.subjects.best_ears
        best = best[best.folder.isin({card["subject"] for card in cards})]
        return {"cards": cards, "best": best[["folder", "ear_id", "side"]].to_numpy().tolist()}

    def _endpoint(self, answer: Callable[[_Query], dict[str, Any]]) -> Callable[[Request], Awaitable[Response]]:
        """Return an HTTP handler that calls `answer`, and adds the cards changed since the page last asked."""
        session = self._session

        def respond(body: bytes) -> Response:
            try:
                query = _Query.model_validate_json(body)
                if query.session not in ("", session.id):
                    return JSONResponse({"error": "The review has been started anew."}, 410)
                with session.lock:
                    answered = answer(query) | {"session": session.id, "version": session.version}
                    if not query.session:
                        answered["progress"] = session.progress()
                    elif query.since != session.version:
                        answered |= {"changed": session.changes_since(query.since), "progress": session.progress()}
                    return JSONResponse(answered)
            except (CurateError, ValidationError) as error:
                return JSONResponse({"error": str(error)}, 400)

        async def endpoint(request: Request) -> Response:
            return await run_in_threadpool(respond, await request.body())

        return endpoint


def _required(value: T | None) -> T:
    if value is None:
        raise InputError("The request does not say what to do.")
    return value


def _image_response(path: Path | None) -> Response:
    if path is None or not path.exists():
        return Response(status_code=404)
    return Response(
        path.read_bytes(), media_type="image/png" if path.suffix == ".png" else "image/jpeg", headers=_NO_STORE
    )
