"""Give each browser tab its own state of the App: its view, its ticked tiles and its enlarged sample.

FiftyOne keeps one such state for all tabs, and sends each tab's changes to the others as events. The stream here takes
the place of that one. It sends a tab the state that its own address names, and nothing afterwards.
"""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import asdict

from bson import json_util
from fiftyone.core.session.events import AppInitializer, StateUpdate, dict_factory
from fiftyone.core.state import StateDescription, build_color_scheme
from fiftyone.server.events.initialize import handle_dataset_change
from fiftyone.server.events.state import get_state
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

PATH = "/events"


async def event_stream(request: Request) -> Response:
    """Return the stream of events for a tab that has just loaded the App."""
    address = AppInitializer(**(await request.json())["initializer"])
    first_event = await run_in_threadpool(_state_at, address)

    async def events() -> AsyncIterator[ServerSentEvent]:
        yield first_event
        await asyncio.Event().wait()  # the App closes when its stream ends

    return EventSourceResponse(events())


def _state_at(address: AppInitializer) -> ServerSentEvent:
    """Return the event that opens the dataset, view and sample of this address."""
    state = StateDescription()
    handle_dataset_change(state, address)
    state.color_scheme = build_color_scheme(None, state.dataset, state.config)
    get_state().dataset = state.dataset  # FiftyOne saves colours and workspaces in this one
    update = asdict(StateUpdate(state=state.serialize()), dict_factory=dict_factory)
    return ServerSentEvent(json_util.dumps(update), event=StateUpdate.get_event_name())
