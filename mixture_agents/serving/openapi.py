"""Every route, who may call it, and its JSON. The service's routes are made from this list."""

import http
from collections.abc import Iterator
from typing import Any, NamedTuple

from mixture_agents.data.table_format import MAX_POSITION
from mixture_agents.serving.access import Role
from mixture_agents.serving.bodies import MAX_BATCH, MAX_NAME
from mixture_agents.serving.hosted import COUNTS, FLAGS, GAUGES
from mixture_agents.serving.rewards import LARGEST_REWARD
from mixture_agents.serving.settings import BANDIT_NAME

Schema = dict[str, Any]
_TEXT, _NUMBER, _FLAG = {"type": "string"}, {"type": "number"}, {"type": "boolean"}
_COUNT = {"type": "integer", "minimum": 0}
_NAME = _TEXT | {"minLength": 1, "maxLength": MAX_NAME}
_ARM = {"type": ["string", "number"]}


def _object(required: Schema, **optional: Schema) -> Schema:
    fields = {"properties": required | optional, "additionalProperties": False}
    return {"type": "object", **fields, "required": list(required)}


def _list(entry: Schema, **limits: int) -> Schema:
    return {"type": "array", "items": entry, **limits}


def _any(*schemas: Schema) -> Schema:
    return {"anyOf": list(schemas)}


def _or_null(schema: Schema) -> Schema:
    return _any(schema, {"type": "null"})


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


_TOP_K = {"type": "integer", "minimum": 1, "maximum": MAX_POSITION}
_BATCH = {"minItems": 1, "maxItems": MAX_BATCH}
_FINITE = {"exclusiveMinimum": -LARGEST_REWARD, "exclusiveMaximum": LARGEST_REWARD}
_VERSION = {"policy_version": _TEXT}
_SCHEMAS = {
    "Context": {
        "type": "object",
        "description": "Any columns. It may list `candidates` or `available_actions`.",
        "examples": [{"degrees": 4, "sky": "rain"}],
    },
    "Decision": _object(
        {"action": _ARM, "propensity": _NUMBER, "mixture_agent_id": {"type": "integer"}}
        | {"decision_id": _TEXT, **_VERSION},
        position=_TOP_K,
        holdout=_or_null(_FLAG),
    ),
    "Reward": _object(
        {"decision_id": _TEXT, "reward": {"type": ["number", "boolean"], **_FINITE}},
        event_id=_NAME | {"type": ["string", "integer", "null"]},
    ),
    "Total": _object({"decision_id": _TEXT, "reward": _NUMBER, "repeat": _FLAG}),
    "Arms": _object({"arms": _list(_ARM), **_VERSION}),
    "Error": _object({"error": _TEXT}),
}
_CONTEXT, _DECISION, _REWARD, _TOTAL, _ARMS, _ERROR = map(_named, _SCHEMAS)
_REFUSED_REWARD = _object({"decision_id": _TEXT, "status": _COUNT, "error": _TEXT})
_GIVEN_ARMS = _any(
    _list({"type": ["string", "number", "boolean", "object"]}) | {"examples": [["hat", "cap"]]},
    {"type": "object", "additionalProperties": {"type": "array"}},
    {"type": "null"},
)
_KEPT = _VERSION | {"time": _TEXT | {"format": "date-time"}, "rows": _COUNT}
_STATUS = dict.fromkeys((*COUNTS, *GAUGES), _COUNT) | dict.fromkeys(FLAGS, _FLAG)
_SHARE, _COST = _NUMBER | {"minimum": 0, "maximum": 1}, _NUMBER | {"minimum": 0}
_SHARES, _COSTS = ({"type": "object", "additionalProperties": each} for each in (_SHARE, _COST))
_GIVEN_RULES: dict[str, Schema] = {
    "control": {"type": ["string", "number", "boolean"]},
    "holdout": _SHARE,
    "caps": _SHARES,
    "costs": _COSTS,
    "budget": _COST,
}
_RULE_FIELDS = {name: _or_null(schema) for name, schema in _GIVEN_RULES.items()}
_SPENT = _object({"decisions": _COUNT, "shares": _SHARES, "cost": _or_null(_NUMBER)})
_RULES = _object(_RULE_FIELDS | {"spent": _SPENT})
_ENDS = dict.fromkeys(("value", "low", "high"), _or_null(_NUMBER))
_LIFT = _object(
    _ENDS
    | {"relative": _or_null(_object(_ENDS)), "total": _object(_ENDS)}
    | {"over": {"enum": ["holdout", "best_arm", "arm"]}, "arm": _or_null(_ARM)}
    | {"baseline_reward": _or_null(_NUMBER), "decisions": _COUNT, "holdout_decisions": _COUNT}
    | {"sizes_match": _FLAG, "headline": _TEXT, "warnings": _list(_TEXT)}
)
_OVER = {"name": "over", "in": "query", "description": "An arm, or best_arm.", "schema": _TEXT}


class Operation(NamedTuple):
    """One with no `answer` answers with text. If it `is_per_bandit`, named bandits have it too."""

    name: str
    method: str
    path: str
    role: Role
    summary: str
    answer: Schema | None
    body: Schema | None = None
    is_per_bandit: bool = True


OPERATIONS = (
    Operation(
        *("decide", "POST", "/v1/decide", Role.CALLER),
        "Chooses an arm, or ranks top_k of them, for a context or for each of a batch.",
        _any(_DECISION, _object({"decisions": _list(_any(_DECISION, _list(_DECISION)))})),
        _any(
            _object({}, context=_CONTEXT, top_k=_TOP_K),
            _object({"contexts": _list(_CONTEXT, **_BATCH)}, top_k=_TOP_K),
        ),
    ),
    Operation(
        *("reward", "POST", "/v1/reward", Role.CALLER),
        "Gives or replaces a decision's reward. Those of different events add up.",
        _any(_TOTAL, _object({"rewards": _list(_any(_TOTAL, _REFUSED_REWARD))})),
        _any(_REWARD, _object({"rewards": _list(_REWARD, **_BATCH)})),
    ),
    Operation("get_arms", "GET", "/v1/arms", Role.CALLER, "Lists the live arms.", _ARMS),
    Operation(
        *("set_arms", "PUT", "/v1/arms", Role.ADMIN),
        "Makes these the live arms, and retires the others. Under a new name, it makes a bandit.",
        _ARMS,
        _object({"arms": _GIVEN_ARMS}, unit=_NAME | {"type": ["string", "null"]}),
    ),
    Operation(
        *("get_rules", "GET", "/v1/rules", Role.CALLER),
        "Gives the holdout, the caps and the budget, and what has been spent of those.",
        _RULES,
    ),
    Operation(
        *("set_rules", "PUT", "/v1/rules", Role.ADMIN),
        "Changes the rules that it names. Null removes one.",
        _RULES,
        _object({}, **_RULE_FIELDS),
    ),
    Operation(
        *("get_lift", "GET", "/v1/lift", Role.CALLER),
        "Gives the lift per decision, with an interval that holds however often it is read.",
        _LIFT,
    ),
    Operation("get_report", "GET", "/v1/report", Role.CALLER, "The report, as a page.", None),
    Operation(
        *("list_versions", "GET", "/v1/versions", Role.CALLER),
        "Lists the versions that are kept, the newest first.",
        _object({"versions": _list(_object(_KEPT | {"on_demand": _FLAG, "pinned": _FLAG}))}),
    ),
    Operation(
        *("keep_version", "POST", "/v1/versions", Role.ADMIN),
        "Keeps the present policy as a version.",
        _object(_VERSION),
        _object({}),
    ),
    Operation(
        *("roll_back", "POST", "/v1/rollback", Role.ADMIN),
        'Goes back to a version, and may pin it. {"pin": false} alone releases a pin.',
        _object(
            _VERSION | {"pinned": _FLAG, "rows_dropped": _COUNT, "corrections_dropped": _COUNT}
        ),
        _any(_object({"policy_version": _NAME}, pin=_FLAG), _object({"pin": {"const": False}})),
    ),
    Operation(
        *("erase_unit", "DELETE", "/v1/units/{id}", Role.ADMIN),
        "Erases a unit's rows, its own effects and its id. Shared sums remain.",
        _object(_VERSION | {"rows_erased": _COUNT}),
    ),
    Operation(
        *("get_status", "GET", "/v1/status", Role.CALLER),
        "Gives the counts, the policy's version, and the causes of any faults.",
        _object(_STATUS | _VERSION | {"faults": _list(_TEXT)}),
    ),
    Operation(
        *("get_health", "GET", "/healthz", Role.ANYONE),
        "Answers while the process does.",
        _object({"status": _TEXT}),
    ),
    Operation(
        *("get_readiness", "GET", "/readyz", Role.ANYONE),
        "Answers 503 while there is a fault.",
        _object({"status": _TEXT}),
    ),
    Operation("get_metrics", "GET", "/metrics", Role.CALLER, "Metrics, for Prometheus.", None),
    Operation(
        *("list_bandits", "GET", "/v1/bandits", Role.CALLER),
        "Lists the named bandits.",
        _object(
            {"bandits": _list(_object({"name": _TEXT, "faults": _list(_TEXT)})), "limit": _COUNT}
        ),
        is_per_bandit=False,
    ),
    Operation(
        *("get_openapi", "GET", "/openapi.json", Role.ANYONE),
        "This description.",
        {"type": "object"},
        is_per_bandit=False,
    ),
)
_PARAMETERS = {"name": _TEXT | {"pattern": f"^{BANDIT_NAME.pattern}$"}, "id": _TEXT}
_SECURITY: dict[Role, list[Schema]] = {  # {} is for a service that has been given no token.
    Role.ANYONE: [],
    Role.CALLER: [{"token": []}, {"admin_token": []}, {}],
    Role.ADMIN: [{"admin_token": []}, {}],
}


def routes() -> Iterator[tuple[str, Operation]]:
    for operation in OPERATIONS:
        yield operation.path, operation
        if operation.is_per_bandit:
            yield "/v1/bandits/{name}" + operation.path.removeprefix("/v1"), operation


def document() -> Schema:
    paths: dict[str, Schema] = {}
    for path, operation in routes():
        paths.setdefault(path, {})[operation.method.lower()] = _described(path, operation)
    bearer = {name: {"type": "http", "scheme": "bearer"} for name in ("token", "admin_token")}
    return {
        "openapi": "3.1.0",
        "info": {"title": "mixture-serve", "version": "1"},
        "paths": paths,
        "components": {"schemas": _SCHEMAS, "securitySchemes": bearer},
    }


def _described(path: str, operation: Operation) -> Schema:
    refusals = [400, 401, 403, 404, 503, *[408, 413] * bool(operation.body)]
    refusals += [409] * (operation.name == "reward")
    responses = {"200": {"description": "OK", "content": _content(operation.answer)}}
    if operation.name == "get_report":
        responses["200"]["content"] = {"text/html": {"schema": _TEXT}}
    for status in map(http.HTTPStatus, sorted(refusals)):
        responses[str(status.value)] = {"description": status.phrase, "content": _content(_ERROR)}
    described = {
        "operationId": operation.name + "_by_name" * (path != operation.path),
        "summary": operation.summary,
        "security": _SECURITY[operation.role],
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": schema}
            for name, schema in _PARAMETERS.items()
            if f"{{{name}}}" in path
        ]
        + [_OVER] * (operation.name == "get_lift"),
        "responses": responses,
    }
    if operation.body:
        is_required = operation.name != "keep_version"
        described["requestBody"] = {"required": is_required, "content": _content(operation.body)}
    return described


def _content(schema: Schema | None) -> Schema:
    return {"application/json": {"schema": schema}} if schema else {"text/plain": {"schema": _TEXT}}
