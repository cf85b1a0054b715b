"""The red team: new attackers and scripted attacks against any controller, and the worst that they do to it."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from rss_jax.errors import InputError
from rss_jax.learners.attacks import Attack, Attackers, catalogue
from rss_jax.learners.best_response import BestResponse, Trained
from rss_jax.learners.controller import AnyController, Controller
from rss_jax.learners.evaluation import Scorer, Scores
from rss_jax.learners.policy import Policy
from rss_jax.settings import Count, Positive, convert
from rss_jax.tasks.env import TensorEnv

SURVIVAL = 0.95  # the share of episodes that defines the break force
_RESOLUTION = 0.03  # of the break force
_SEARCHED = 1 / 64, 64  # factors on the force that was asked for
_GROWTH = 1.4
_SCREENING = 1  # the stream of episodes on which attacks are chosen. They are scored on another.


class RedTeam:
    """Trains attackers when it is first asked for a score. A figure from it is an upper bound on true survival.

    Args:
        controller: a policy, a function from observations to actions, or a `Controller`.
        env: gives the task, the seed, the episodes to each score, and the back end of `report`'s headline.
        force: at which the attackers aim; by default the task's `force_max`.
        restarts: how many attackers are trained.
        steps: the least that each is given.
        say: is called with a line of text as the work goes on.
        start_from: attackers to fine-tune, in place of new ones.
        screening: the episodes on which attacks are chosen, if fewer will do.
    """

    def __init__(
        self, controller: AnyController, env: TensorEnv, force: float | None = None, restarts: int = 3,
        steps: float = 2e7, say: Callable[[str], None] = lambda _: None, start_from: Sequence[Policy] = (),
        screening: int | None = None,
    ) -> None:  # fmt: skip
        task = env.task
        task.require_adversary()
        self.force = convert("force", task.system.force_max if force is None else force, Positive)
        self._restarts, self._steps = convert("restarts", restarts, Count), convert("steps", steps, Count)
        self._controller, self._env, self._say = Controller.of(controller, task), env, say
        self._names, self._scripts = catalogue(task.system.disturbance_size)
        self._start_from, screening = start_from, min(screening or env.num_envs, env.num_envs)
        if screening < (attacks := max(len(self._names), self._restarts)):
            raise InputError(f"The red team has {attacks} attacks to compare, so it needs at least as many episodes.")
        fast = TensorEnv(task, env.num_envs, "auto", env.seed) if env.batch.backend == "mujoco" else env
        self._scorer, self._points = Scorer(self._controller, fast), dict[float, Scores]()
        self._screen = self._scorer if screening == env.num_envs else Scorer(self._controller, fast.resized(screening))
        self._finalists = functools.cache(self._choose_finalists)

    @functools.cached_property
    def attackers(self) -> list[Trained]:
        response = BestResponse(self._controller, self._scorer.env.batch)
        return response.train_all(self.force, self._steps, self._env.seed, self._restarts, self._say, self._start_from)

    def _choose_finalists(self, force: float) -> dict[str, tuple[str, Attack]]:
        """The worst attack of each kind, by its failures and then by its lowest g."""

        def worst(attack: Attack, seats: np.ndarray) -> int:
            g = np.asarray(self._screen.play(attack, force, stream=_SCREENING).lowest_g)
            return min(set(seats), key=lambda seat: (np.mean(g[seats == seat] >= 0), np.mean(g[seats == seat])))

        count, policies = self._screen.env.num_envs, [trained.policy for trained in self.attackers]
        team, dealt = Attackers.of(*policies), np.arange(count) % len(self._names)
        learnt = worst(team, team.seats(count)) if len(policies) > 1 else 0
        script = worst(self._scripts.take(dealt), dealt)
        return {
            "learnt": (f"new attacker {learnt + 1}", Attackers.of(policies[learnt])),
            "scripted": (self._names[script], self._scripts.take(np.array([script]))),
        }

    def worst_attack(self) -> tuple[str, Attack]:
        """At `force`, with its name. It can be played in any number of worlds."""
        return min(
            self._finalists(self.force).values(), key=lambda named: -self._screen.play(named[1], self.force).failures
        )

    def _score(self, scorer: Scorer, force: float) -> Scores:
        played = {
            kind: {"worst_attack": name, **scorer.summary(scorer.play(attack, force))}
            for kind, (name, attack) in self._finalists(float(force)).items()  # the cache tells 50 from 50.0
        }
        worst = min(played.values(), key=lambda scores: scores["safe_rate"])
        return {"force": force, **worst, **{f"{kind}_safe_rate": played[kind]["safe_rate"] for kind in played}}

    def at(self, force: float) -> Scores:
        """The scores against the worst attack at this force."""
        if force not in self._points:
            self._points[force] = self._score(self._scorer, force)
            self._say(f"force {force:.3g}: {self._points[force]['safe_rate']:.1%} survive")
        return self._points[force]

    def on(self, env: TensorEnv) -> Scores:
        """The scores at `force` on another back end, against the attacks that were worst on the fast one."""
        return self._score(Scorer(self._controller, env), self.force)

    def break_force(self) -> float:
        """The largest force that 95% of episodes survive, to within 3%, by bisection. It is 0 if none is found."""

        def holds(force: float) -> bool:
            return self.at(force)["safe_rate"] >= SURVIVAL

        least, most = (self.force * factor for factor in _SEARCHED)
        low = high = self.force
        while holds(high):
            low, high = high, high * _GROWTH
            if high > most:
                return low
        while not holds(low):
            low, high = low / _GROWTH, low
            if low < least:
                return 0.0
        while high - low > _RESOLUTION * low:
            middle = (low + high) / 2
            low, high = (middle, high) if holds(middle) else (low, middle)
        return low

    def headline(self) -> Scores:
        """The scores at `force`, on the environment's own back end."""
        scores = self.at(self.force) if self._scorer.env is self._env else self.on(self._env)
        return {"episodes": self._env.num_envs, **scores, "attacker_steps": [each.steps for each in self.attackers]}

    def report(self) -> Scores:
        """The headline, the break force, and the curve of survival against force."""
        headline = self.headline()
        break_force = self.break_force()
        if break_force:
            self.at(break_force * _GROWTH)  # so that the curve shows the fall
        kept = "force", "worst_attack", "safe_rate", "safe_rate_interval", "learnt_safe_rate", "scripted_safe_rate"
        return {
            **headline,
            "break_force": break_force,
            "curve_backend": self._scorer.env.batch.backend,
            "curve": [{name: self._points[force][name] for name in kept} for force in sorted(self._points)],
        }
