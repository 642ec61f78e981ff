"""A training run, from its settings to its summary."""

import json
import os
import warnings
from contextlib import ExitStack
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from peft import LoraConfig, get_peft_model
from safetensors import SafetensorError

from pfl._io.atomic import naming, write_json
from pfl._io.migrations.llm_training import OTHER_SPLIT, TRAINING
from pfl._io.runs import RunFolder
from pfl.llm import baseline_success
from pfl.llm.evaluation._run import fingerprint
from pfl.llm.training import _compact, _loop, _models, _trl, _warm_start
from pfl.llm.training._config import TINY, TrainConfig, defaults_for, resolved, short_seed
from pfl.llm.training._data import load_tasks
from pfl.llm.training._policy import Policy
from pfl.llm.training._run import CURVE, METRICS, Progress, Run
from pfl.llm.training._tiny import save_tiny_model, tiny_model
from pfl.llm.training._trl_options import usable_options

_SUMMARY = "summary.json"
_FREE_TO_CHANGE = ("report_to", "checkpoint_every")


def train(
    out: str | os.PathLike[str], config: TrainConfig | None = None, progress: Progress | None = None
) -> dict[str, Any]:
    """Trains, and returns the summary. Called again with the same folder, it resumes.

    Args:
        out: The folder for model/, metrics.jsonl, curve.png, summary.json and checkpoints.
        progress: Called with each row of metrics.jsonl, and the number of the last step.
    """
    out, config = Path(out), config or TrainConfig()
    for tracker in config.report_to:
        if find_spec(tracker) is None:
            raise ModuleNotFoundError(f"this needs {tracker}: run  pip install {tracker}")
    trackers = list(config.report_to) or None
    only_cpu = not torch.accelerator.is_available()  # Said outright, or CPU processes stay apart.
    accelerator = Accelerator(cpu=only_cpu, log_with=trackers, project_dir=out)
    folder = RunFolder(out, TRAINING, _is_scrap)
    stored = folder.binding()
    accelerator.wait_for_everyone()  # The first process may then clear the folder.
    defaults = defaults_for(config, stored.get("defaults", {}))
    settings = resolved(config, defaults)
    recorded = {n: value for n, value in asdict(settings).items() if n not in _FREE_TO_CHANGE}
    recorded["processes"] = accelerator.num_processes
    if OTHER_SPLIT in stored:
        folder.check_settings(recorded | {"tasks": stored["settings"]["tasks"]})
        if (out / _SUMMARY).exists():
            warnings.warn(f"{out} is from an older pfl: {stored[OTHER_SPLIT]}", stacklevel=2)
            return _stored_summary(out)
        folder.check_can_go_on()

    settings = replace(settings, trl=usable_options(settings))
    train_tasks, test_tasks = load_tasks(settings)
    recorded["tasks"] = fingerprint([*train_tasks, *test_tasks])
    if OTHER_SPLIT in stored and recorded["tasks"] != stored["settings"]["tasks"]:
        raise ValueError(
            f"{out} was begun by an older pfl and cannot go on with these tasks, as "
            f"{stored[OTHER_SPLIT]}. It is left as it is; choose a new folder"
        )
    del defaults["engine"]  # It follows from the other settings.
    with ExitStack() as held:
        if accelerator.is_main_process:
            held.enter_context(folder.held(recorded, {"defaults": defaults}))
        accelerator.wait_for_everyone()
        if (out / _SUMMARY).exists():
            return _stored_summary(out)
        references = {f"{who}_success": rate for who, rate in baseline_success(test_tasks).items()}
        policy = _new_policy(settings, accelerator.device)
        tasks = train_tasks, test_tasks
        report = progress or (lambda row, last: None)
        run = Run(settings, out, accelerator, policy, *tasks, references, report)
        try:
            with naming(out):
                _take_steps(run)
                summary = _summary(run)
                if accelerator.is_main_process:
                    _save(run)
                    write_json(out / _SUMMARY, summary)
        except SafetensorError as error:  # How it reports a full disk.
            raise OSError(f"{out}: {error}") from error
        accelerator.wait_for_everyone()
        return summary


def _stored_summary(out: Path) -> dict[str, Any]:
    return dict(json.loads((out / _SUMMARY).read_bytes()))


def _is_scrap(file: Path) -> bool:
    """Metrics without a checkpoint are no result: the run would start over anyway."""
    return file.name in (METRICS, CURVE) or file.name.startswith("events.out.tfevents.")


def _new_policy(config: Any, device: torch.device) -> Policy:
    if config.model == TINY:
        model, tokenizer = tiny_model(config.seed)
        if config.dtype == "bfloat16":
            for parameter in model.parameters():  # Not the buffers: rotations need float32.
                parameter.data = parameter.data.bfloat16()
    else:
        dtype = _models.chosen_dtype(config.dtype, device)
        model, tokenizer = _models.load_model(config.model, dtype)
    torch.manual_seed(short_seed(config.seed))
    rank = config.lora_rank
    lora = LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    return Policy(
        get_peft_model(model, lora).to(device),
        tokenizer,
        constrained=config.constrained,
        max_new_tokens=config.max_new_tokens,
    )


def _take_steps(run: Run) -> None:
    config, warm = run.config, run.config.warm_start_steps
    done, optimizer_state = _loop.restore(run)
    run.resume_at(done + _trl.last_checkpoint(run.out)[0])
    run.accelerator.init_trackers("pfl")  # TRL joins these runs rather than start its own.
    steps = range(1, warm + 1)
    _loop.optimize(run, "warm_start", _warm_start.imitation_loss, steps, done, optimizer_state)
    start = {name: weight.clone() for name, weight in _loop.trainable(run).items()}
    if config.engine == "compact":
        steps = range(warm + 1, run.last_step + 1)
        phase = "value_fitting" if config.method == "value_fitting" else "grpo"
        _loop.optimize(run, phase, _compact.compact_loss, steps, done, optimizer_state)
    elif config.steps:
        _trl.train_with_trl(run)
    unchanged = all(torch.equal(start[name], now) for name, now in _loop.trainable(run).items())
    if unchanged and config.steps and done <= warm:
        warnings.warn(
            "training changed no weight, since the episodes of each group all scored alike. "
            "Try a warm start, or easier tasks",
            stacklevel=3,
        )
    for tracker in run.accelerator.trackers:
        tracker.finish()


def _summary(run: Run) -> dict[str, Any]:
    config = run.config
    success = {row["step"]: row.get("held_out_success") for row in run.rows}
    named = ("model", "engine", "method", "constrained", "q_star_weight", "seed")
    return {
        "version": TRAINING.version,
        "success_before": success[0],
        "success_before_grpo": success[config.warm_start_steps],
        "success_after": success[run.last_step],
        **run.references,
        "held_out_tasks": len(run.test_tasks),
        "steps": run.last_step,
        "seconds": run.rows[-1]["seconds"],
        **{name: getattr(config, name) for name in named},
    }


def _save(run: Run) -> None:
    config, folder, model = run.config, run.out / _models.MODEL_FOLDER, run.policy.model
    card = {name: getattr(config, name) for name in ("text", "constrained", "max_new_tokens")}
    card |= {"base": config.model, "dtype": str(model.dtype).removeprefix("torch.")}
    if config.model == TINY:
        card["base"] = _models.TINY_FOLDER
        save_tiny_model(folder / _models.TINY_FOLDER, config.seed)
    elif Path(config.model).exists():
        card["base"] = str(Path(config.model).resolve())
    _models.save_trained(model, folder, card)
