"""How hard a bot plays. It needs no TensorFlow, so a refusal is quick."""

import dataclasses

from multi_component.errors import UserError, check_count

_MOST_SIMULATIONS = 100_000
_TEMPERATURES = 1e-3, 1e3


@dataclasses.dataclass(frozen=True)
class Level:
    """The default is the run's export as it is.

    Attributes:
      snapshot: The step of a snapshot that plays in the learner's place.
      temperature: 0 takes the likeliest move, 1 samples from the policy, and more is more random.
      simulations: Those of a search before each move.
    """

    snapshot: int | None = None
    temperature: float | None = None
    simulations: int = 0

    def __post_init__(self) -> None:
        check_count("simulations", self.simulations, minimum=0)
        if self.simulations > _MOST_SIMULATIONS:
            raise UserError(
                f"simulations is at most {_MOST_SIMULATIONS:,}; got {self.simulations}."
            )
        low, high = _TEMPERATURES
        if self.temperature and not low <= self.temperature <= high:
            raise UserError(f"temperature is 0, or from {low} to {high:g}; got {self.temperature}.")
        if self.temperature and self.simulations:
            raise UserError("A search plays its best move: give --simulations or --temperature.")

    def stated(self) -> dict[str, float]:
        """The fields that are not the default's."""
        default = dataclasses.asdict(Level())
        return {key: value for key, value in vars(self).items() if value != default[key]}

    def __str__(self) -> str:
        return " ".join(f"--{key}={value}" for key, value in self.stated().items()) or "default"
