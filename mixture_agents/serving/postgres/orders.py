"""Takes an operator's orders from whichever server has received them to the one that learns."""

import asyncio
import json
import time
import typing
from typing import Any

from mixture_agents.serving import hosted
from mixture_agents.serving.faults import UnavailableError, UnknownError, reason
from mixture_agents.serving.orders import Order
from mixture_agents.serving.postgres.tables import Tables
from multi_component.errors import UserError

_KINDS = {kind.__name__: kind for kind in typing.get_args(Order)}
_ERRORS = {kind.__name__: kind for kind in (UnknownError, UserError, UnavailableError)}
_POLL_SECONDS = 0.05
# An order that its learner has died in is carried out by the next, but not long afterwards.
_IS_LIVE = f"made > now() - interval '{2 * hosted.ORDER_SECONDS} seconds'"
ANY_WAITING = f"EXISTS (SELECT 1 FROM own.orders WHERE answer IS NULL AND {_IS_LIVE})"


async def give(tables: Tables, order: Order) -> dict[str, Any]:
    """Returns the learner's answer. If it has not begun within a minute, the order is withdrawn."""

    async def rows(query: str, *values: Any) -> list[Any]:
        return await asyncio.to_thread(tables.rows, query, *values)

    given, started = json.dumps([type(order).__name__, *order]), time.monotonic()
    insert = (
        "INSERT INTO own.orders (given) VALUES ($1) RETURNING id, mixture_take('own.places', 1)"
    )
    [(number, _)] = await rows(insert, given)  # It takes a place, which wakes an idle learner.
    delete = "DELETE FROM own.orders WHERE id = $1 AND {} RETURNING answer"
    while not (found := await rows(delete.format("answer IS NOT NULL"), number)):
        await asyncio.sleep(_POLL_SECONDS)
        minutes = (time.monotonic() - started) / hosted.ORDER_SECONDS
        if minutes > 1 and await rows(delete.format("NOT is_taken"), number):
            raise UnavailableError(hosted.NOT_BEGUN)
        if minutes > 5:
            raise UnavailableError("The order was begun, and has had no answer: send it again.")
    kind, answer = json.loads(found[0][0])
    if kind:
        raise _ERRORS[kind](answer)
    return answer


def take(tables: Tables) -> tuple[int, Order] | None:
    """The oldest that has no answer, with its number."""
    query = f"""UPDATE own.orders SET is_taken = true WHERE id = (SELECT min(id) FROM own.orders
        WHERE answer IS NULL AND {_IS_LIVE}) RETURNING id, given"""
    with tables.as_learner():
        tables.rows("DELETE FROM own.orders WHERE made < now() - interval '10 minutes'")
        for number, given in tables.rows(query, seconds=60):
            kind, *values = json.loads(given)
            return number, _KINDS[kind](*values)
    return None


def answer(tables: Tables, number: int, result: dict[str, Any] | BaseException) -> None:
    """The order itself is deleted, since it may name a unit that has been erased."""
    kinds = [name for name, kind in _ERRORS.items() if isinstance(result, kind)]
    told: list[Any] = [kinds[0], str(result)] if kinds else [None, result]
    if isinstance(result, Exception) and not kinds:
        told = [UnavailableError.__name__, f"It has failed: {reason(result)}. Send it again."]
    with tables.as_learner():
        query = "UPDATE own.orders SET given = NULL, answer = $2 WHERE id = $1"
        tables.rows(query, number, json.dumps(told))
