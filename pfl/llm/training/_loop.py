"""A small optimisation loop on Accelerate, for the warm start and the compact engine."""

import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pickle import UnpicklingError

import torch

from pfl._io.atomic import write_bytes
from pfl._io.migrations.llm_training import TRAINING
from pfl.llm.training._run import Run

# (run, step) -> the loss, and figures to record.
Objective = Callable[[Run, int], tuple[torch.Tensor, dict[str, float]]]

CHECKPOINT = "checkpoint.pt"
WARM_UP_STEPS, DECAY_SHARE = 5, 0.4
BETAS = (0.9, 0.99)
_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": partial(torch.optim.AdamW, betas=BETAS),
    "muon": partial(torch.optim.Muon, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
}


def restore(run: Run) -> tuple[int, object]:
    """Loads the checkpoint's weights, if there is one. Returns its step and optimiser state."""
    if not _checkpoint(run).exists():
        return 0, None
    try:
        saved = torch.load(_checkpoint(run), map_location="cpu", weights_only=True)
    except (UnpicklingError, EOFError, RuntimeError) as error:
        raise ValueError(f"{_checkpoint(run)} is damaged; delete it to start over") from error
    with torch.no_grad():
        for name, parameter in trainable(run).items():
            parameter.copy_(saved["weights"][name])
    return saved["step"], saved["optimizer"]


def optimize(
    run: Run, phase: str, objective: Objective, steps: range, done: int, optimizer_state: object
) -> None:
    """Takes those of `steps` that come after `done`."""
    accelerator, parameters = run.accelerator, list(trainable(run).values())
    optimizer = _OPTIMIZERS[run.config.optimizer](parameters, weight_decay=0.0)
    if done in steps and isinstance(optimizer_state, dict):
        optimizer.load_state_dict(optimizer_state)
    for step in range(max(done + 1, steps.start), steps.stop):
        taken = step - steps.start
        warming, decaying = (taken + 1) / WARM_UP_STEPS, (1 - taken / len(steps)) / DECAY_SHARE
        optimizer.param_groups[0]["lr"] = run.config.learning_rate * min(1, warming, decaying)
        loss, figures = objective(run, step)
        if not loss.isfinite():
            raise RuntimeError(f"the loss is {loss.item()} at step {step}; lower learning_rate")
        loss.backward()
        if accelerator.num_processes > 1:
            _average_gradients(run, parameters)
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        accelerator.log(run.record(step, phase, {**figures, "loss": loss.item()}), step=step)
        due = step % run.config.checkpoint_every == 0 or step == steps[-1]
        if due and accelerator.is_main_process:
            _save(run, step, optimizer)


def _average_gradients(run: Run, parameters: list[torch.nn.Parameter]) -> None:
    """By hand, since DDP expects every process to make the same number of forward passes."""
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
    total = run.accelerator.reduce(torch.cat([g.flatten() for g in gradients]), "sum")
    parts = (total / run.accelerator.num_processes).split([p.numel() for p in parameters])
    for parameter, part in zip(parameters, parts, strict=True):
        parameter.grad = part.view_as(parameter)


def _save(run: Run, step: int, optimizer: torch.optim.Optimizer) -> None:
    weights = {name: parameter.detach() for name, parameter in trainable(run).items()}
    saved = {"version": TRAINING.version, "step": step, "weights": weights}
    torch.save(saved | {"optimizer": optimizer.state_dict()}, content := io.BytesIO())
    write_bytes(_checkpoint(run), content.getbuffer())


def trainable(run: Run) -> dict[str, torch.nn.Parameter]:
    return {name: p for name, p in run.policy.model.named_parameters() if p.requires_grad}


def _checkpoint(run: Run) -> Path:
    return run.out / CHECKPOINT
