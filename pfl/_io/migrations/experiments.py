"""Old training runs and studies."""

from pfl._io.migrations._steps import Format

RUN = Format("pfl-train", 2)
SCORE = Format("pfl-score", 1)
STUDY = Format("pfl-ablate", 2)
STUDY_SUMMARY = Format("pfl-ablation-summary", 2)
