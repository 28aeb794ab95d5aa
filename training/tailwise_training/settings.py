"""Every setting of a training run. Each is also a flag, and a key of the config file."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from tailwise.recipes import Arguments, Wrapper

CHECKPOINTS = "tailwise-checkpoints"
QUANTILES = 100
# A quantile's gradient does not shrink as it nears its place, so a higher rate jolts the tails.
QUANTILE_RATE = 1e-3

CriticName = Literal[
    "c51", "qr-dqn", "iqn", "fqf", "nc-qr-dqn", "ndqfn", "spl-dqn", "sdpg", "vdgl", "wq-dqn"
]
Vector = Literal["serial", "processes", "native"]
Weighting = Literal["argmax", "linear", "boltzmann", "uniform"]

# These have a default for each agent.
Steps = Annotated[int, Field(ge=1, description="Environment steps, over all copies.")]
Walk = Annotated[int, Field(ge=1, le=256, description="Most steps in a multi-step backup.")]
BatchSize = Annotated[int, Field(ge=1, le=65_536, description="Transitions in an update.")]
Rate = Annotated[float, Field(gt=0, description="The critic's rate; it anneals.")]
AtomCount = Annotated[int, Field(ge=11, le=2001, description="Atoms in a distribution.")]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    usual_updates: ClassVar[int]
    preset_folders: ClassVar[tuple[str, ...]]

    steps: Steps
    env_args: Arguments = Field(default={}, description="For the environment, as KEY=VALUE.")
    wrappers: tuple[Wrapper, ...] | None = Field(
        default=None, description="Innermost first, each as NAME or 'NAME: {KEY: VALUE}'."
    )
    gamma: float = Field(default=0.99, ge=0, le=1, description="The discount.")
    horizon: int | None = Field(
        default=None, ge=1, le=1_000_000, description="End the return after this many steps."
    )
    episode_risk: bool = Field(default=True, description="Also learn to plan whole episodes.")
    seed: int = Field(default=0, ge=0, lt=2**32, description="Fixes the result on the CPU.")
    device: Literal["auto", "cpu", "cuda"] = Field(default="auto", description="auto prefers CUDA.")
    cuda_graph: bool = Field(default=False, description="Run each update as one CUDA graph.")
    threads: int = Field(default=1, ge=1, le=256, description="CPU threads for torch.")
    envs: int | None = Field(
        default=None, ge=1, le=1024, description="Copies of the environment.  [default: by steps]"
    )
    vector: Vector = Field(default="serial", description="How the copies are stepped.")
    updates: int = Field(default=1, ge=1, description="Updates after each step of all copies.")
    batch_size: BatchSize
    walk: Walk
    learning_rate: Rate = 2e-3
    polyak: float | None = Field(
        default=None, gt=0, le=1, description="Delayed copies' rate.  [default: by the horizon]"
    )
    epsilon: float = Field(default=0.2, ge=0, le=1, description="Final mean share of random acts.")
    hold: float = Field(default=0.9, ge=0, lt=1, description="Chance to repeat a random action.")
    atoms: AtomCount = 201
    hidden: int = Field(default=128, ge=8, le=4096, description="Width of the hidden layers.")
    replay_size: int | None = Field(
        default=None, ge=1024, description="Transitions kept.  [default: a million, or 2 GiB]"
    )
    warmup: int = Field(default=2000, ge=1, description="Random steps before the first update.")
    evaluations: int = Field(default=10, ge=0, le=100, description="To pick the network to export.")
    evaluation_episodes: int = Field(default=16, ge=2, le=10_000, description="In each of those.")
    checkpoint_seconds: float | None = Field(
        default=None, ge=0, description="Between checkpoints.  [default: 10, growing to 300]"
    )

    @property
    def copies(self) -> int:
        """Unless told, a shorter run steps fewer copies between updates, and so still learns."""
        return self.envs or min(max(round(self.steps / self.usual_updates), 4), 32)

    def scaled(self, rows: int) -> int:
        """Another learner's batch, which shrinks with the agent's own."""
        usual: int = type(self).model_fields["batch_size"].default
        return max(rows * min(self.batch_size, usual) // usual, 8)

    @property
    def total_updates(self) -> int:
        return -(-self.updates * self.steps // self.copies)


class GreedySettings(Settings):
    usual_updates = 12_500
    preset_folders: ClassVar[tuple[str, ...]] = ("choices",)

    steps: Steps = 400_000
    batch_size: BatchSize = 256
    walk: Walk = 32


class QuantileSettings(GreedySettings):
    atoms: AtomCount = QUANTILES
    learning_rate: Rate = QUANTILE_RATE


class ActorSettings(Settings):
    usual_updates = 7_500
    preset_folders: ClassVar[tuple[str, ...]] = ("box",)

    steps: Steps = 150_000
    batch_size: BatchSize = 128
    walk: Walk = 1
    actor_learning_rate: float = Field(default=1e-3, gt=0, description="The actor's rate.")
    noise: float = Field(default=0.15, ge=0, description="Exploration noise, in half-ranges.")


class DPOSettings(ActorSettings):
    critic: CriticName = Field(
        default="c51", description="Whose representation, atoms and rate it has."
    )
    samples: int = Field(default=16, ge=2, le=256, description="Actor draws per state (K).")
    weighting: Weighting = Field(default="boltzmann", description="Weights of improving actions.")

    @model_validator(mode="before")
    @classmethod
    def _suit_the_critic(cls, given: dict[str, Any]) -> dict[str, Any]:
        own = {"atoms": QUANTILES, "learning_rate": QUANTILE_RATE}
        return given if given.get("critic", "c51") == "c51" else own | given


class SDPGSettings(ActorSettings):
    preset_folders = ("choices", "box")

    atoms: AtomCount = QUANTILES
    learning_rate: Rate = QUANTILE_RATE


class VDGLSettings(QuantileSettings, ActorSettings):
    """The defaults for discrete actions, and an actor's settings and walk for a Box."""

    preset_folders = ("choices", "box")

    walk: Walk = 1
