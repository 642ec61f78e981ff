"""CPU seconds per training step for each engine, and how much of that the rollouts take.

OMP_NUM_THREADS=1 python benchmarks/llm_engines.py [MODEL] [STEPS]
"""

import sys
import tempfile
import time
from unittest import mock

from pfl.llm.training import TrainConfig, _compact, _trl, train
from pfl.llm.training._lanes import play_all


def measure(engine, module, model, steps):
    marks, rollouts = {}, []

    def timed(*arguments, **options):
        start = time.process_time()
        play_all(*arguments, **options)
        rollouts.append(time.process_time() - start)

    config = TrainConfig(model=model, engine=engine, steps=steps + 1, eval_size=1)
    with tempfile.TemporaryDirectory() as out, mock.patch.object(module, "play_all", timed):
        train(out, config, lambda row, last: marks.update({row["step"]: time.process_time()}))
    total = (marks[steps] - marks[0]) / steps  # Not the last step, which also evaluates.
    print(f"{engine}: {total:.1f} s a step, of which rollouts {sum(rollouts[:steps]) / steps:.1f}")


if __name__ == "__main__":
    model = sys.argv[1] if len(sys.argv) > 1 else TrainConfig.model
    for engine, module in (("trl", _trl), ("compact", _compact)):
        measure(engine, module, model, int(sys.argv[2]) if len(sys.argv) > 2 else 2)
