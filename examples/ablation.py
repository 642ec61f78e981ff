"""Which feature makes the lake harder, and which the learner worse? ablation.py [STEPS [SEEDS]]"""

import sys
from functools import partial

from pfl.experiments import ablate
from pfl.wrappers import Sleighs

if __name__ == "__main__":
    rows = ablate(
        "runs/ablation",
        {"mirror_prob": 0.3},
        remove=["MirrorIce"],
        add=[partial(Sleighs, pairs=1)],
        steps=int(sys.argv[1]) if sys.argv[1:] else 100_000,
        seeds=int(sys.argv[2]) if sys.argv[2:] else 3,
        test_maps=200,
    )
    for row in rows:
        print("{variant}: {difference:+.1%}, best possible {best_difference:+.1%}".format(**row))
