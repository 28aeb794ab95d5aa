"""From an environment to a checked bundle. Knows nothing of MLflow, or of files."""

import logging
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from statistics import fmean

import torch

from tailwise.bundle import Bundle
from tailwise.errors import InvalidArgument
from tailwise.heap import keep_freed_blocks
from tailwise.redaction import redacted
from tailwise_training import migration
from tailwise_training.agents import Agent
from tailwise_training.agents.assembly import assemble
from tailwise_training.archive import State
from tailwise_training.checkpoints import FORMAT_VERSION
from tailwise_training.collector import Collector
from tailwise_training.devices import choose_device
from tailwise_training.environments import Copies, Source, open_envs
from tailwise_training.environments.arguments import masked_keys
from tailwise_training.environments.opening import check_apart
from tailwise_training.environments.spaces import outline
from tailwise_training.evaluation.runs import evaluated
from tailwise_training.export import export
from tailwise_training.images import torso_text
from tailwise_training.kinds import KINDS
from tailwise_training.loop import Loop
from tailwise_training.origin import origin_of
from tailwise_training.planning.learner import Counted
from tailwise_training.seeding import global_state, restore_globals, seed_globals
from tailwise_training.selection import Selector
from tailwise_training.settings import Settings
from tailwise_training.usual_masks import learn_usual_masks

REPORTS = 200

# Takes the environment steps so far, the latest metrics, and the returns of episodes just ended.
Report = Callable[[int, dict[str, float], list[float]], None]

_log = logging.getLogger(__name__)


class Training:
    """Making one checks all that can be checked before the first step."""

    def __init__(
        self, agent: str, source: Source, envs: Copies, spare: Copies | None, settings: Settings
    ) -> None:
        """The `spare` copies are for the periodic evaluation."""
        self.origin = origin_of(agent, source, settings)
        if envs.count != settings.copies:
            settings = settings.model_copy(update={"envs": envs.count})
        _check_horizon(settings)
        self.settings, self.device = settings, choose_device(settings)
        self.collector = Collector(envs, settings)
        self.agent = self._make_agent()
        self.loop = Loop(self.agent, self.collector, settings, self.device)
        self._selector = Selector(spare, settings) if spare else None

    def rounds(self, report: Report = lambda *_: None) -> Iterator[None]:
        """Learn, and pause after each round. The state is whole at those pauses only."""
        loop, collector, selector = self.loop, self.collector, self._selector
        if not loop.rounds:
            loop.warm_up()
        every = max(min(loop.rounds // REPORTS, 250), 1)
        while loop.done < loop.rounds:
            loop.advance()
            if loop.done % every == 0 or loop.done == loop.rounds:
                ended = collector.take_finished()
                returns = {"undiscounted_return": fmean(ended)} if ended else {}
                report(collector.steps, loop.metrics() | returns, ended)
            if selector and selector.is_due(loop.done, loop.rounds, collector.steps):
                report(collector.steps, selector.evaluate(self.agent.served(), collector.steps), [])
            yield
        loop.check_episodes_end()

    def bundle(
        self, report: Report = lambda *_: None, counted: Counted = lambda items, _: items
    ) -> Bundle:
        """After the last round. `counted` is handed the updates of the forecast."""
        settings, loop, envs = self.settings, self.loop, self.collector.envs
        last = self.collector.steps, self.agent.served()
        best = self._selector.best() if self._selector else None
        step, network = best[:2] if best else last
        report(self.collector.steps, {"exported_step": step}, [])
        # A mask that the observation holds is in every request.
        observed = self.collector.translator.observed
        masks = None if envs.mask_columns else learn_usual_masks(observed, loop.replay, settings)
        plan = loop.planning.finish(network, counted).cpu() if loop.planning else None
        # The export is checked as it will be served.
        torch.set_flush_denormal(False)
        seen, spaces = (
            loop.replay.contents().observation,
            (envs.observation_space, envs.action_space),
        )
        rest = self.origin, plan, settings.horizon, masks and masks.cpu(), loop.coverage
        return export(network.cpu(), seen, spaces, settings.gamma, *rest)

    def evaluated(self, bundle: Bundle) -> Bundle:
        return evaluated(bundle, self.collector.envs, self.collector.steps)

    def state(self) -> State:
        return {
            "format_version": FORMAT_VERSION,
            "form": self._form(self.collector.envs.masked),
            "loop": self.loop.state(),
            "selector": self._selector and self._selector.state(),
            "random": global_state(self.device),
        }

    def restore(self, state: State) -> None:
        envs, saved = self.collector.envs, state["loop"]
        misread = "format_version" not in state and migration.was_misread(saved, envs)
        # Masks that were ignored are no change of the environment's.
        forms = self._form(envs.masked), self._form(envs.masked and not misread)
        # Format 1 held the arguments' secrets.
        if redacted(state["form"]) not in forms:
            raise InvalidArgument(
                f"--resume: {self.origin.environment} has changed its spaces, masks, copies "
                "or arguments since the checkpoint. Undo that, or leave out --resume to begin anew."
            )
        if misread:
            migration.migrate(saved, self.loop, self.collector, self.settings)
        else:
            self.loop.restore(saved)
        if self._selector:
            # The networks that were played are of the old design too.
            played: State = {"played": []} if misread else {}
            self._selector.restore(state["selector"] | played, self.agent.served())
        restore_globals(state["random"], self.device)

    def _form(self, masked: bool) -> list[object]:
        envs = self.collector.envs
        whole = (part.model_dump(mode="json") for part in (envs.action_space, self.origin.recipe))
        return [outline(envs.observation_space), *whole, masked, envs.count]

    def _make_agent(self) -> Agent:
        envs, settings = self.collector.envs, self.settings
        observations, actions = self.collector.translator.observed, envs.action_space
        kind = KINDS[self.origin.agent]
        if agent := assemble(kind, observations, actions, settings, self.device):
            return agent
        right = kind.counterpart
        raise InvalidArgument(
            f"{envs.name} has actions {envs.given[1]}, which {self.origin.agent} "
            f"cannot take. Use {right}: tailwise train {right} {shlex.quote(envs.name)}"
        )


@contextmanager
def open_training(agent: str, source: Source, settings: Settings) -> Iterator[Training]:
    threads = torch.get_num_threads()
    seed_globals(settings.seed)
    with ExitStack() as stack:

        def copies(count: int) -> Copies:
            given = source, count, settings.horizon, settings.vector
            return stack.enter_context(open_envs(*given, seed=settings.seed))

        envs = copies(settings.copies)
        spare = (
            copies(min(envs.count, settings.evaluation_episodes)) if settings.evaluations else None
        )
        check_apart(source, [*envs.members, *(spare.members if spare else ())])
        stack.callback(torch.set_num_threads, threads)
        stack.callback(torch.set_flush_denormal, False)
        torch.set_num_threads(settings.threads)
        # The far tails of a softmax are denormal, and those slow the CPU many times over.
        torch.set_flush_denormal(True)
        keep_freed_blocks(30)
        training = Training(agent, source, envs, spare, settings)
        print(f"Torso: {torso_text(envs.observation_space)}.", file=sys.stderr)
        if masked := masked_keys(source.recipe):
            _log.warning(
                "Not recording the secret in %s. To evaluate or promote this model you must give "
                "it again, unless you train with a variable in its place, as in '${env:PASSWORD}'.",
                ", ".join(masked),
            )
        yield training


def _check_horizon(settings: Settings) -> None:
    if (settings.horizon or 0) > (each := settings.steps // settings.copies):
        raise InvalidArgument(
            f"--horizon: got {settings.horizon}, which is never reached: each of the "
            f"{settings.copies} copies takes {each} steps. Use more --steps or fewer --envs."
        )
