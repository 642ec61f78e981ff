"""Memory and speed of evaluation against a loopback server, and the reply parser's scaling.

From the root of the clone: python -m benchmarks.llm_rollouts [EPISODES]
"""

import multiprocessing
import resource
import sys
import time

from pfl.llm import OpenAIAgent, evaluate, make_tasks, parse_action
from tests.llm.server import ChatServer


def serve(connection):
    with ChatServer() as server:
        connection.send(server.url)
        connection.recv()


def peak_megabytes():
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def rollouts(count):
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(theirs,), daemon=True).start()
    tasks, _ = make_tasks(count, 0)
    agent = OpenAIAgent(ours.recv(), "expert")

    def progress(finished, total):
        if finished and finished % (total // 5) == 0:
            print(f"after {finished:>6,} episodes: peak memory {peak_megabytes():.1f} MB")

    wall, cpu = time.perf_counter(), time.process_time()
    summary = evaluate(tasks, agent, concurrency=64, progress=progress)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"with the report:       peak memory {peak_megabytes():.1f} MB")
    print(f"{wall:.1f} s, {cpu:.1f} CPU s, success {summary['success_rate']:.0%}, ", end="")
    print(f"{summary['errors']} errors, {summary['mean_turns'] * count:,.0f} requests")


def parsing():
    for piece in ("<think>", "<answer>", "```a", "word "):
        times = []
        for length in (10**5, 10**6, 10**7):
            reply, start = piece * (length // len(piece)), time.process_time()
            parse_action(reply)
            times.append(f"{1000 * (time.process_time() - start):.1f}")
        print(f"{piece!r:>10} repeated to 0.1, 1 and 10 M characters: {', '.join(times)} ms")


if __name__ == "__main__":
    rollouts(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
    parsing()
