"""The layers, one feature each and in any order, and `Trials`, which goes around them all."""

from pfl.wrappers.coins import Coins
from pfl.wrappers.egocentric_observation import EgocentricObservation
from pfl.wrappers.emit_action_mask import EmitActionMask
from pfl.wrappers.emit_map import EmitMap
from pfl.wrappers.emit_q_star import EmitQStar
from pfl.wrappers.fog_of_war import FogOfWar
from pfl.wrappers.goal_rewards import GoalRewards
from pfl.wrappers.grid_observation import GridObservation
from pfl.wrappers.key_and_door import KeyAndDoor
from pfl.wrappers.maze import Maze
from pfl.wrappers.mirror_ice import MirrorIce
from pfl.wrappers.observe_agent import ObserveAgent
from pfl.wrappers.observe_last_step import ObserveLastStep
from pfl.wrappers.permute_actions import PermuteActions
from pfl.wrappers.permute_observations import PermuteObservations
from pfl.wrappers.pixel_observation import PixelObservation
from pfl.wrappers.regenerate_on_reset import RegenerateOnReset
from pfl.wrappers.rooms import Rooms
from pfl.wrappers.sleighs import Sleighs
from pfl.wrappers.step_rewards import StepRewards
from pfl.wrappers.thin_ice import ThinIce
from pfl.wrappers.trials import Trials
from pfl.wrappers.window_observation import WindowObservation

__all__ = [
    "Coins",
    "EgocentricObservation",
    "EmitActionMask",
    "EmitMap",
    "EmitQStar",
    "FogOfWar",
    "GoalRewards",
    "GridObservation",
    "KeyAndDoor",
    "Maze",
    "MirrorIce",
    "ObserveAgent",
    "ObserveLastStep",
    "PermuteActions",
    "PermuteObservations",
    "PixelObservation",
    "RegenerateOnReset",
    "Rooms",
    "Sleighs",
    "StepRewards",
    "ThinIce",
    "Trials",
    "WindowObservation",
]
