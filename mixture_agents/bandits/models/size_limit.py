"""The limit on the sub-agents that keep a Gram matrix for each arm."""

from multi_component.errors import UserError

MAX_MODEL_ENTRIES = 100_000_000


def check_model_size(kind: str, arms: int, features: int) -> None:
    if arms * features * features > MAX_MODEL_ENTRIES:
        raise UserError(
            f"{arms:,} arms with {features:,} features are too many for a {kind} model: arms times "
            f"features squared may be at most {MAX_MODEL_ENTRIES:,}. Leave out some columns, as "
            "with --ignore, or merge arms."
        )
