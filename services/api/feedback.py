"""`POST /v1/feedback`: a reward for a response, or the right answer."""

from fastapi import APIRouter, HTTPException, Request

from thinkrate.router.engines.client import Json
from thinkrate.router.learning.feedback.handler import Rating, UnknownKeyError, UnknownRequestError
from thinkrate.router.learning.service import Learning
from thinkrate.router.outcomes.store import StoreError
from thinkrate.services.api.incoming import caller_of, read_object
from thinkrate.services.api.schema import json_body

routes = APIRouter()


@routes.post("/v1/feedback", openapi_extra=json_body(Rating))
async def give_feedback(request: Request) -> Json:
    learning: Learning = request.app.state.learning
    rating = Rating.parse(await read_object(request))
    try:
        await learning.rate(rating, caller_of(request).name)
    except UnknownRequestError:
        raise HTTPException(
            404, "This key was given no response with that `id`, or it has expired."
        ) from None
    except UnknownKeyError:
        raise HTTPException(
            409,
            "This replica cannot compare an `answer` with that request's: its API key has been replaced, "
            "or it was served on another host. Send a `reward`, or give every replica the same --secret.",
        ) from None
    except StoreError:
        message = "The feedback could not be stored. Send it again: it will count once."
        raise HTTPException(503, message, {"Retry-After": "1"}) from None
    return {"id": rating.id, "object": "feedback"}
