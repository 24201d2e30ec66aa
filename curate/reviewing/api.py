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
from curate.reviewing import ear_cards
from curate.reviewing.pictures import Pictures
from curate.reviewing.queue import PHOTO_VIEWS
from curate.reviewing.review_session import ReviewSession, Word
from curate.reviewing.tabs import Tabs

T = TypeVar("T")
Answer = Literal["same", "different", ""]
PREFIX = "/earcurate"
_NO_STORE = {"cache-control": "no-store"}  # an excluded photo must not outlive the review in a browser's cache


class _Query(BaseModel):
    """The JSON body of a request. Each route reads only the fields that it needs."""

    session: str = ""  # the id of the review session that the page knows; empty in its first request
    since: int = 0  # the review session's version that the page has seen
    tab: str = ""  # the id that the page has given itself
    held: list[str] = []  # the ears that the page shows or will show next, and that other tabs should skip
    ear_ids: list[str] = []
    shown_statuses: dict[str, str] = {}  # by ear_id, as they were on screen at the key
    word: Word | None = None
    action: NonNegativeInt | None = None
    subject: str = ""
    other: str = ""
    decision: Answer | None = None
    shown_decision: Answer = ""


class Api:
    """The routes that the page calls. Each route has the name of its method."""

    def __init__(self, session: ReviewSession, pictures: Pictures) -> None:
        self._session, self._pictures, self._tabs = session, pictures, Tabs()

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
                Route(f"{PREFIX}/close/{{tab}}", self.close, methods=["POST"]),
                Route(f"{PREFIX}/crop/{{ear_id}}", self.crop),
                Route(f"{PREFIX}/photo/{{ear_id}}", self.photo),
            ]
        )

    def queue(self, query: _Query) -> dict[str, Any]:
        """Return the cards of the grid's ears, the order of the queue, the views, the subjects and their pairs."""
        session = self._session
        listed = session.queued.of_rows(session.queue.listed).query("reason != 'excluded'")
        return {
            **self._listing(session.cards_of(session.queued.ears.ear_id)),
            "queue": listed.ear_id[listed.row.isin(session.queue.rows)].tolist(),
            "listed": listed.ear_id.tolist(),
            "views": [{"name": name, "is_of_photos": name in PHOTO_VIEWS} for name in session.queue.view_names],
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
        ears = self._session.ears_of(query.ear_ids)
        if len(ears) < len(set(query.ear_ids)):
            raise InputError("Some of these ears are no longer in the review; reload the page.")
        if query.word == "undo" and ears.tab.isin(self._tabs.others(query.tab)).any():
            raise InputError("That was decided in another tab. K, X, L or R overrules it.")
        if query.word == "confirm" and any(_has_changed(ear, query.shown_statuses) for ear in ears.itertuples()):
            raise InputError("A verdict changed just before your key. Look at it again.")
        count, action = self._session.decide(query.ear_ids, _required(query.word), query.tab)
        return {"count": count, "action": action}

    def take_back(self, query: _Query) -> dict[str, Any]:
        """Take back an action, and return the ids of the restored ears."""
        return {"ear_ids": self._session.take_back(_required(query.action))}

    def likeness(self, query: _Query) -> dict[str, Any]:
        """Return the evidence on two subjects, from the ears that the page names."""
        return {"likeness": self._session.subjects.likeness(query.subject, query.other, query.ear_ids)}

    def pair(self, query: _Query) -> dict[str, Any]:
        """Save whether two subjects are the same person. `_endpoint` adds the changed pairs to the answer."""
        self._session.decide_pair(query.subject, query.other, _required(query.decision), query.shown_decision)
        return {}

    def close(self, request: Request) -> Response:
        """Give up the share of a tab that is being closed."""
        with self._session.lock:
            self._tabs.close(request.path_params["tab"])
        return Response()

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
            photos = photos if len(photos) else session.subjects.photos_of([ear_id])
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

    def _news(self, query: _Query) -> dict[str, Any]:
        """Return the ears that other tabs hold, and whatever has changed since the version that the page has seen."""
        session = self._session
        taken = self._tabs.hold(query.tab, query.held)
        news: dict[str, Any] = {"session": session.id, "version": session.version, "taken": sorted(taken)}
        if not query.session:
            return news | {"progress": session.progress()}
        if query.since < session.version:
            news |= {"changed": session.changes_since(query.since), "progress": session.progress()}
        if query.since < session.pairs_version:
            news["pairs"] = session.subjects.pairs
        return news

    def _endpoint(self, answer: Callable[[_Query], dict[str, Any]]) -> Callable[[Request], Awaitable[Response]]:
        """Return an HTTP handler that calls `answer`, and adds what has changed since the page last asked."""
        session = self._session

        def respond(body: bytes) -> Response:
            try:
                query = _Query.model_validate_json(body)
                if query.session not in ("", session.id):
                    return JSONResponse({"error": "The review has been started anew."}, 410)
                with session.lock:
                    return JSONResponse(answer(query) | self._news(query))
            except (CurateError, ValidationError) as error:
                return JSONResponse({"error": str(error)}, 400)

        async def endpoint(request: Request) -> Response:
            return await run_in_threadpool(respond, await request.body())

        return endpoint


def _has_changed(ear: Any, shown_statuses: dict[str, str]) -> bool:
    """Return whether an ear's verdict or side is no longer the one that was shown."""
    now = ear_cards.status(ear.kept, ear.reason, ear.side, reviewed=False)
    return shown_statuses.get(ear.ear_id, now).removeprefix(ear_cards.DECIDED_MARK) != now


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
