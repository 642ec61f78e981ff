"""The rules of every layer with state, as plain loops over a blueprint. It uses none of pfl."""

from typing import NamedTuple

STEPS = [(0, -1), (1, 0), (0, 1), (-1, 0)]


class Situation(NamedTuple):
    tile: int
    key: bool = False
    coins: frozenset = frozenset()  # taken
    broken: frozenset = frozenset()
    phase: int = 0
    last: int | None = None
    thrown: bool = False


class PlainLake:
    def __init__(self, blueprint, rate, everywhere, coin, step, hole, sticky, shaping):
        self.blueprint, self.width = blueprint, len(blueprint["board"][0])
        self.letters = "".join(blueprint["board"])
        self.rate, self.everywhere = blueprint.get("success_rate", rate), everywhere
        self.coin, self.step, self.hole = coin, step, hole
        self.sticky, self.shaping = sticky, shaping  # a chance; None or (gamma, scale)

    def tiles(self, letter):
        return [tile for tile, found in enumerate(self.letters) if found == letter]

    def letter(self, now, tile):
        letter = self.letters[tile]
        if (letter in "KD" and now.key) or tile in now.coins:
            return "F"
        if letter in "X=":
            return "X" if tile == self.letters.index("X") + (0, 1, 2, 1)[now.phase] else "="
        if letter in "|_" and now.thrown:
            return "|" if letter == "_" else "_"
        return "H" if tile in now.broken else letter

    def board(self, now):
        return "".join(self.letter(now, tile) for tile in range(len(self.letters)))

    def ended(self, now):
        return self.letter(now, now.tile) in "HGX"

    def chances(self, now, action):
        """By direction."""
        chances, letter = {action: 1.0}, self.letter(now, now.tile)
        if letter == "M" or self.everywhere:
            aside = (1 - self.rate) / 2
            chances = {(action - 1) % 4: aside, action: self.rate, (action + 1) % 4: aside}
        pushes = [(1, self.blueprint.get("gale", 0))]
        pushes += [(now.last, self.sticky)] if now.last is not None else []
        pushes += [(2, 0.5)] if letter == ">" else []
        for direction, chance in pushes:
            chances = {d: p * (1 - chance) for d, p in chances.items()}
            chances[direction] = chances.get(direction, 0) + chance
        return chances

    def move(self, now, direction):
        """The situation after a move in that direction, and its pay."""
        row = now.tile // self.width + STEPS[direction][0]
        col = now.tile % self.width + STEPS[direction][1]
        tile, after, pay = row * self.width + col, now, 0.0
        inside = 0 <= col < self.width and 0 <= tile < len(self.letters)
        if inside and (letter := self.letter(now, tile)) not in "TD|":
            if letter == "W":
                tile = self.tiles("W")[self.tiles("W").index(tile) ^ 1]
            after = now._replace(
                tile=tile, key=now.key or letter == "K", thrown=now.thrown != (letter == "!")
            )
            if letter == "C":
                after, pay = after._replace(coins=now.coins | {tile}), self.coin
            if self.letters[now.tile] == "B":
                after = after._replace(broken=now.broken | {now.tile})
        if "X" in self.letters:
            after = after._replace(phase=(now.phase + 1) % 4)
        if self.sticky:
            after = after._replace(last=direction)
        endings = {"G": self.blueprint["rewards"].get(after.tile), "H": self.hole, "X": 0.0}
        pay += endings.get(self.letter(after, after.tile), self.step)
        if self.shaping:
            ahead = 0 if self.ended(after) else self.shaping[0] * self.potential(after.tile)
            pay += ahead - self.potential(now.tile)
        return after, pay

    def potential(self, tile):
        row, col = divmod(tile, self.width)
        goals = [divmod(goal, self.width) for goal in self.tiles("G")]
        return -self.shaping[1] * min(abs(row - r) + abs(col - c) for r, c in goals)

    def model(self):
        """Per reachable situation and action: (chance, situation, pay), in the order of slips."""
        model, waiting = {}, [Situation(tile) for tile in self.tiles("S")]
        while waiting:
            if (now := waiting.pop()) in model or self.ended(now):
                continue
            moves, model[now] = [self.move(now, direction) for direction in range(4)], []
            for action in range(4):
                chances = self.chances(now, action)
                order = [(action + turn) % 4 for turn in (-1, 0, 1, 2)]
                model[now].append([(chances[d], *moves[d]) for d in order if chances.get(d)])
                waiting += [after for _, after, _ in model[now][-1]]
        return model


def backup(actions, values, gamma):
    return [sum(p * (pay + gamma * values.get(to, 0)) for p, to, pay in one) for one in actions]


def plain_q(model, gamma):
    """Value iteration, until no value moves."""
    values, change = dict.fromkeys(model, 0.0), 1
    while change > 1e-12:
        change = 0
        for now, actions in reversed(model.items()):
            best = max(backup(actions, values, gamma))
            change, values[now] = max(change, abs(best - values[now])), best
    return {now: backup(actions, values, gamma) for now, actions in model.items()}
