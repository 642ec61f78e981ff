"""A plain expectimax in fractions. It knows a stack only by playing it, with scripted luck."""

import copy
from collections import defaultdict
from fractions import Fraction
from functools import cache

import numpy as np

from pfl.authoring import appended


class _Luck:
    value = 0.5

    def random(self):
        return self.value


def _frozen(seen):
    if isinstance(seen, dict):
        return tuple(_frozen(seen[key]) for key in sorted(seen))
    return np.asarray(seen).tobytes()


class PlainBayes:
    """For trials on one of `envs`. All chances must be multiples of `1 / grain`.

    A particle is (lake, state, trail), and its state is None between episodes. The clock is
    (episodes to come, steps left), with no steps left between episodes.
    """

    def __init__(self, envs, steps, episodes, weights, grain):
        self.cores, self.luck = [env.unwrapped for env in envs], _Luck()
        self.steps, self.start, self.grain, self.observations = steps, (episodes, 0), grain, {}
        self.has_fog = self.cores[0].world.stack.observes_hidden
        blank = bytes(self.cores[0].world.tiles)
        self.prior = {(k, None, blank): Fraction(w, sum(weights)) for k, w in enumerate(weights)}
        for core in self.cores:
            core.reset(seed=0)
            core.np_random = self.luck
        self.outcomes, self._best = cache(self.outcomes), cache(self._best)

    def outcomes(self, particle, action):
        """{(observation, reward, terminated, state, trail): chance}."""
        (lake, state, trail), found = particle, defaultdict(Fraction)
        core = self.cores[lake]
        for tick in range(self.grain):
            core.s, self.luck.value = state or 0, (tick + 0.5) / self.grain
            core._play.trail = bytearray(trail) if self.has_fog else None
            if state is None:
                seen, reward, ended = core.reset(options={"keep_trail": True})[0], 0.0, False
            else:
                seen, reward, ended = core.step(action)[:3]
            self.observations[_frozen(seen)] = seen
            cleared = bytes(core._play.trail) if self.has_fog else trail
            found[_frozen(seen), reward, ended, core.s, cleared] += Fraction(1, self.grain)
        return found

    def branches(self, belief, clock, action):
        """The expected reward, and for each signal the clock and the unnormalised belief."""
        (later, left), pay, after = clock, 0, defaultdict(lambda: defaultdict(Fraction))
        for particle, mass in belief.items():
            for outcome, chance in self.outcomes(particle, action).items():
                seen, reward, ended, state, trail = outcome
                over = ended or left == 1
                then = (later, 0 if over else left - 1) if left else (later - 1, self.steps)
                pay += mass * chance * Fraction(reward) if reward else 0
                if then != (0, 0):
                    moved = particle[0], None if over else state, trail
                    after[(seen, reward, over), then][moved] += mass * chance
        return pay, after

    def best(self, belief=None, clock=None):
        belief = belief or self.prior
        total = sum(belief.values())
        normalised = frozenset((particle, mass / total) for particle, mass in belief.items())
        return total * self._best(normalised, clock or self.start)

    def _best(self, belief, clock):
        values = []
        for action in range(4 if clock[1] else 1):
            pay, after = self.branches(dict(belief), clock, action)
            values.append(pay + sum(self.best(b, then) for (_, then), b in after.items()))
        return max(values)

    def earned_by(self, agent, belief=None, clock=None, action=0):
        """The expected return of an agent that a shallow copy duplicates."""
        total, after = self.branches(belief or self.prior, clock or self.start, action)
        for ((seen, reward, over), then), posterior in after.items():
            twin, observation = copy.copy(agent), self.observations[seen]
            if self.cores[0].world.stack.shows_last_step:
                observation = appended(observation, np.array([over]))
            total += self.earned_by(twin, posterior, then, twin(observation, reward, over))
        return total
