"""Fuzzes the reply and task-file parsers by mutation: only a ValueError may come out.

python benchmarks/llm_fuzz.py SECONDS [SEED]
"""

import json
import random
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import pfl
from pfl.llm import Task, TextLake, make_tasks, parse_action, parse_actions, read_tasks, write_tasks

PIECES = [
    *"{}[]\",:;/#\\\n\t -.0129eSGHWMT?'&*!\x00\ufeff\ud800İ",
    *["null", "NaN", "1e999", "true", "9" * 30, "[]", "{}", '"board"', '"blueprint"', '"size"'],
    *['"extra_info"', '"rewards"', '"pairs"', '"p"', '"version"', '"step_reward"', "1e308"],
]
MARKUP = ["```", "`", "<think>", "</think>", "<answer>", "</answer>", "Up", "left", "DOWN", "text"]


def sample_files(folder):
    layered = {"sleigh_pair_count": 1, "goal_reward_low": 0.5, "permute_actions": True}
    tasks = make_tasks(1, 0, size=4, mirror_prob=0.2, **layered)[0] + make_tasks(1, 0, size=3)[0]
    for suffix in (".jsonl", ".parquet"):
        write_tasks(tasks, folder / f"sample{suffix}")
    return [
        *((path.suffix, path.read_bytes()) for path in sorted(folder.iterdir())),
        (".json", b'[{"seed": 3, "size": 4, "p": 0.7, "is_slippery": false, "max_steps": 8}]'),
        (".csv", b"Title\nseed;size;p;is_slippery\n7;4;0,75;FALSE\n"),
        (".csv", b'board,blueprint,step_reward\nSWF/WHG,"{rewards: {5: 0.5}}",-0.1\n'),
    ]


def mutated(data, rng):
    for _ in range(rng.choice((1, 1, 2, 4))):
        at, span = rng.randrange(len(data) + 1), rng.choice((0, 1, 1, 2, 8))
        piece = rng.choice(PIECES).encode(errors="surrogatepass")
        new = rng.choice((piece, piece, rng.randbytes(span), data[at : at + span] * 3))
        data = data[:at] + new + data[at + span :]
    return data


def with_swapped_value(data, rng):
    """Mutated bytes are rarely JSON; this reaches the checks behind the syntax."""

    def value(depth):
        plain = [None, True, -1, 0, 2, 5, 0.5, 1e308, 10**30, "", "SG", "SW/WG", "1,5", "[", "{}"]
        kind = rng.randrange(4) if depth else 0
        if kind == 2:
            return [value(depth - 1) for _ in range(rng.randrange(4))]
        keys = ["rewards", "sleighs", "pairs", "action_permutation", "board", "1", "5"]
        return {rng.choice(keys): value(depth - 1)} if kind == 3 else rng.choice(plain)

    row = json.loads(rng.choice(data.splitlines()))
    row[rng.choice([*row, "size", "p", "extra_info", "blueprint", "hole_reward"])] = value(3)
    return json.dumps(row).encode()


def check_file(path):
    try:
        tasks = read_tasks(path)
    except ValueError as error:
        if path.name not in str(error):
            raise
        return "files refused"
    for task in tasks:
        assert Task.from_row(json.loads(json.dumps(task.to_row()))) == task
        env = TextLake(task.make_env())
        env.reset(seed=task.seed)
        env.step("Down")
    return "files read"


def check_reply(reply, env):
    action = parse_action(reply)
    assert parse_actions(reply, 1) == ([] if action is None else [action])
    assert action is None or ("left", "down", "right", "up")[action] in reply.lower()
    env.reset()
    assert env.step(reply)[4]["action_is_valid"] == (action is not None)
    json.dumps(env.messages, ensure_ascii=False).encode()
    return "replies without a move" if action is None else "replies with a move"


def fuzz(seconds, seed):
    rng, counts, slowest = random.Random(seed), Counter(), 0.0
    env = TextLake(pfl.LakeEnv(fixed_map=["SFG"]))
    with tempfile.TemporaryDirectory() as name:
        samples = sample_files(Path(name))
        while time.process_time() < seconds:
            suffix, data = rng.choice(samples)
            mutate = with_swapped_value if suffix == ".jsonl" and rng.random() < 0.7 else mutated
            path, data = Path(name) / f"case{suffix}", mutate(data, rng)
            path.write_bytes(data)
            start = time.process_time()
            try:
                counts[check_file(path)] += 1
                for _ in range(5):
                    words = rng.choices(MARKUP * 8 + PIECES, k=rng.randrange(12))
                    data = "".join(words)
                    counts[check_reply(data, env)] += 1
            except Exception as error:
                counts["failures"] += 1
                print(f"{error!r:.300} from {suffix} {data!r:.600}")
            slowest = max(slowest, time.process_time() - start)
    print(dict(counts), f"slowest {slowest:.2f} s")
    return counts["failures"]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sys.exit(bool(fuzz(float(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0)))
