"""The lake that an episode of a Minari dataset was played on."""

import json
from typing import Any

from pfl._io.migrations.datasets import blueprint_text


def episode_blueprint(dataset: Any, episode_id: int) -> dict[str, Any]:
    """The lake of `dataset[episode_id]`, ready for `fixed_map`.

    The dataset may have been filtered, split or combined.
    """
    if not -len(dataset) <= episode_id < len(dataset):
        raise KeyError(f"no episode {episode_id}: the dataset has {len(dataset)}")
    episode = dataset[episode_id]
    stored = (episode.infos or {}).get("map")
    return json.loads(blueprint_text(dataset.storage, episode.id) if stored is None else stored[0])
