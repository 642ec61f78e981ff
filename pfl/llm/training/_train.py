"""A training run, from its settings to its summary."""

import json
import os
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from peft import LoraConfig, get_peft_model
from safetensors import SafetensorError

from pfl import oracle
from pfl._io.atomic import write_json
from pfl._io.runs import claim_folder
from pfl.llm._evaluation import fingerprint
from pfl.llm._task import Task
from pfl.llm.training import _compact, _loop, _trl, _warm_start
from pfl.llm.training._config import TINY, TrainConfig, resolved
from pfl.llm.training._data import load_tasks
from pfl.llm.training._models import MODEL_FOLDER, TINY_FOLDER, load_model, save_trained
from pfl.llm.training._policy import Policy
from pfl.llm.training._run import VERSION, Progress, Run
from pfl.llm.training._tiny import save_tiny_model, tiny_model

_KIND = "pfl-llm-training"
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
    settings = resolved(config, has_gpu=accelerator.device.type == "cuda")
    _trl.check_options(list(settings.trl))
    train_tasks, test_tasks = load_tasks(settings)
    policy = _new_policy(settings, accelerator.device)

    recorded = {k: v for k, v in asdict(settings).items() if k not in _FREE_TO_CHANGE}
    recorded["tasks"] = fingerprint([*train_tasks, *test_tasks])
    with accelerator.main_process_first():
        claim_folder(out, _KIND, VERSION, recorded | {"processes": accelerator.num_processes})
    if (out / "summary.json").exists():
        return dict(json.loads((out / "summary.json").read_bytes()))

    references = {
        "random_success": fmean(map(_random_success, test_tasks)),
        "best_success": fmean(task.best_success for task in test_tasks),
    }
    report = progress if progress and accelerator.is_main_process else lambda row, last: None
    run = Run(settings, out, accelerator, policy, train_tasks, test_tasks, references, report)
    try:
        _take_steps(run)
        if accelerator.is_main_process:
            _save(run)
    except SafetensorError as error:  # How it reports a full disk.
        raise OSError(f"{out}: {error}") from error
    summary = {
        "version": VERSION,
        "success_before": run.rows[0]["held_out_success"],
        "success_after": run.rows[-1]["held_out_success"],
        **references,
        "held_out_tasks": len(test_tasks),
        "steps": run.last_step,
        "seconds": run.rows[-1]["seconds"],
        **{name: recorded[name] for name in ("model", "engine", "constrained", "seed")},
    }
    if accelerator.is_main_process:
        write_json(out / "summary.json", summary)
    accelerator.wait_for_everyone()
    return summary


def _new_policy(config: Any, device: torch.device) -> Policy:
    if config.model == TINY:
        model, tokenizer = tiny_model(config.seed)
    else:
        model, tokenizer = load_model(config.model, config.dtype)
    torch.manual_seed(config.seed)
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
    if config.engine == "compact":
        steps = range(warm + 1, run.last_step + 1)
        _loop.optimize(run, "grpo", _compact.grpo_loss, steps, done, optimizer_state)
    elif config.steps:
        _trl.train_with_trl(run)
    for tracker in run.accelerator.trackers:
        tracker.finish()


def _save(run: Run) -> None:
    config, folder = run.config, run.out / MODEL_FOLDER
    base = config.model
    if base == TINY:
        base = TINY_FOLDER
        save_tiny_model(folder / base, config.seed)
    elif Path(base).exists():
        base = str(Path(base).resolve())
    prompting = {name: getattr(config, name) for name in ("text", "constrained", "max_new_tokens")}
    save_trained(run.policy.model, folder, {"base": base, **prompting})


def _random_success(task: Task) -> float:
    uniform = np.full((len(task.board) * len(task.board[0]), 4), 0.25)
    return float(oracle.evaluate(uniform, task.make_env()).success[0])
