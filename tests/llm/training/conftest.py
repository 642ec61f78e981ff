import pytest

from pfl.llm import make_tasks, write_tasks


@pytest.fixture(autouse=True)
def _one_cpu_thread(monkeypatch):
    import torch

    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def _no_curve(monkeypatch, request):
    """Drawing it takes longer than most of these runs."""
    if "curve" not in request.node.name:
        monkeypatch.setattr("pfl.llm.training._run.save_plot", lambda *arguments: None)


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("tasks")
    for name, split in zip(("train", "test"), make_tasks(300, 40, size=3), strict=True):
        write_tasks(split, path / f"{name}.jsonl")
    return path


@pytest.fixture(scope="package")
def small(tmp_path_factory):
    from pfl.llm.training import TrainConfig

    path = tmp_path_factory.mktemp("few")
    for name, split in zip(("train", "test"), make_tasks(40, 12, size=3), strict=True):
        write_tasks(split, path / f"{name}.jsonl")
    sizes = {"steps": 4, "batch_size": 3, "group_size": 8, "eval_size": 3, "checkpoint_every": 2}
    return TrainConfig(model="tiny", tasks=path, **sizes)
