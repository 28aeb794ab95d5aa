"""The agents by name. Each is a representation, and a way to choose each sort of action."""

from typing import Literal, NamedTuple

from tailwise_training.settings import (
    ActorSettings,
    CriticName,
    DPOSettings,
    GreedySettings,
    QuantileSettings,
    SDPGSettings,
    Settings,
    VDGLSettings,
)

Chooser = Literal["greedy", "dpo", "gradient"]


class Kind(NamedTuple):
    about: str
    settings: type[Settings]
    # None leaves it to the settings.
    critic: CriticName | None
    for_choices: Chooser | None = "greedy"
    for_box: Chooser | None = None

    @property
    def counterpart(self) -> str:
        """The nearest agent for the sort of actions that this one cannot take."""
        if self.for_box:
            return "c51"
        return "dpo" if self.critic == "c51" else f"dpo --critic {self.critic}"

    @property
    def summary(self) -> str:
        sorts = {"discrete": self.for_choices, "Box": self.for_box}
        return f"{self.about}, for {' or '.join(s for s, way in sorts.items() if way)} actions."


KINDS = {
    "c51": Kind("Probabilities on a grid", GreedySettings, "c51"),
    "qr-dqn": Kind("Quantiles at fixed fractions", QuantileSettings, "qr-dqn"),
    "iqn": Kind("Quantiles at any fraction", QuantileSettings, "iqn"),
    "fqf": Kind("Quantiles at learnt fractions", QuantileSettings, "fqf"),
    "nc-qr-dqn": Kind("Quantiles that cannot cross", QuantileSettings, "nc-qr-dqn"),
    "ndqfn": Kind("Piecewise-linear quantiles", QuantileSettings, "ndqfn"),
    "spl-dqn": Kind("Quantiles on a spline", QuantileSettings, "spl-dqn"),
    "wq-dqn": Kind("Quantiles with learnt probabilities", QuantileSettings, "wq-dqn"),
    "dpo": Kind("A generative actor, with any critic", DPOSettings, None, None, "dpo"),
    "d4pg": Kind("Probabilities on a grid", ActorSettings, "c51", None, "gradient"),
    "sdpg": Kind("Generated samples", SDPGSettings, "sdpg", for_box="gradient"),
    "vdgl": Kind("Samples from a GAN", VDGLSettings, "vdgl", for_box="gradient"),
}
SETTINGS = {name: kind.settings for name, kind in KINDS.items()}
