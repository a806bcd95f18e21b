"""IAM's evaluation of identity policies, as far as nodes' policies need it."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from hyperpod.sandbox.cloud.calls import ACCOUNT, Json
from hyperpod.sandbox.cloud.mock import backend


def allows(documents: Iterable[Json], action: str, resource: str, context: Mapping[str, Any]) -> bool:
    """An explicit Deny wins over every Allow. A value in `context` is a string or a list of them."""
    known = {key.lower(): _listed(value) for key, value in context.items()}
    effects = {
        statement["Effect"]
        for document in documents
        for statement in _listed(document["Statement"])
        if _covers(statement, "Action", action, re.IGNORECASE)
        and _covers(statement, "Resource", resource)
        and all(
            _holds(operator, _listed(wanted), known.get(key.lower()))
            for operator, tests in statement.get("Condition", {}).items()
            for key, wanted in tests.items()
        )
    }
    return effects == {"Allow"}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _like(value: str, pattern: str, flags: int = 0) -> bool:
    expression = re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")
    return re.fullmatch(expression, value, flags | re.DOTALL) is not None


def _covers(statement: Json, element: str, value: str, flags: int = 0) -> bool:
    patterns = _listed(statement.get(element) or statement.get(f"Not{element}", []))
    return any(_like(value, pattern, flags) for pattern in patterns) == (element in statement)


def _holds(operator: str, wanted: list[Any], actual: list[str] | None) -> bool:
    quantifier, _, test = operator.rpartition(":")
    texts = [json.dumps(value) if isinstance(value, bool) else str(value) for value in wanted]
    if test == "Null":
        return json.dumps(actual is None) in texts
    negated = "Not" in test
    if actual is None:
        return test.endswith("IfExists") or quantifier == "ForAllValues" or (negated and not quantifier)
    by_pattern = "Like" in test or test.startswith("Arn")
    results = [
        any(_like(value, text) if by_pattern else value == text for text in texts) != negated for value in actual
    ]
    return all(results) if quantifier == "ForAllValues" else any(results)


def find_role(arn: str) -> Any:
    return next((role for role in backend("iam").roles.values() if role.arn == arn), None)


def trusts(role: Any, service: str) -> bool:
    return any(
        statement["Effect"] == "Allow"
        and _covers(statement, "Action", "sts:AssumeRole")
        and isinstance(principal := statement.get("Principal"), dict)
        and service in _listed(principal.get("Service"))
        for statement in _listed(json.loads(role.assume_role_policy_document)["Statement"])
    )


def role_allows(arn: str, action: str, resource: str = "*", context: Mapping[str, Any] | None = None) -> bool:
    if (role := find_role(arn)) is None:
        return False
    attached = (v.document for policy in role.managed_policies.values() for v in policy.versions if v.is_default)
    texts = (text.replace("${aws:PrincipalAccount}", ACCOUNT) for text in (*role.policies.values(), *attached))
    accounts = dict.fromkeys(("aws:PrincipalAccount", "aws:ResourceAccount", "s3:ResourceAccount"), ACCOUNT)
    return allows(map(json.loads, texts), action, resource, {**accounts, **(context or {})})
