"""How much worse a model is than its reference."""

from dataclasses import dataclass

FEWEST_INPUTS = 10  # below this, a standard error says nothing
UNSEEN_CHANGES = 3  # by the rule of three, n inputs that show no change leave room for a rate of 3/n


@dataclass(frozen=True)
class Drop:
    value: float
    low: float  # the ends of its 95% interval
    high: float
    unit: str

    def __str__(self) -> str:
        return f"{self.value:.2f} {self.unit} (95% interval {self.low:.2f} to {self.high:.2f})"

    def settles(self, allowed: float) -> bool:
        """Whether the interval is narrow enough for the value to be trusted against this limit."""
        return self.high <= allowed + max(allowed, 1.0) + 1e-9

    def within(self, allowed: float) -> bool:
        return self.value <= allowed + 1e-9 and self.settles(allowed)
