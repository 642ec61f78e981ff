"""Architectures, chat templates and number formats."""

from dataclasses import replace

import numpy as np
import pytest

from pfl.llm import ContextOverflowError, Task, TextLake, evaluate, read_tasks
from tests.llm.training.support import adapter, corridors, random_model, tokenizer_with

# isort: split
import torch

from pfl.llm.training import LocalAgent, _trl, train
from pfl.llm.training._models import chosen_dtype
from pfl.llm.training._packing import packs, reads_trees
from pfl.llm.training._policy import Policy
from pfl.llm.training._tiny import tiny_model

pytestmark = pytest.mark.slow

TALK = (("system", "Rules."), ("user", "P G"))


def policy_of(model, tokenizer=None, **options):
    options = {"constrained": True, "max_new_tokens": 1} | options
    return Policy(model, tokenizer or tiny_model(0)[1], **options)


@pytest.mark.parametrize(
    ("family", "changes", "packable"),
    [
        ("llama", {}, True),
        ("gpt2", {}, True),
        ("mistral", {"sliding_window": 4}, False),
        ("gemma2", {"sliding_window": 4, "final_logit_softcapping": 2.0}, False),
        ("gemma3", {"sliding_window": 4}, False),
        ("lfm2", {}, False),
    ],
)
def test_shortcuts_change_neither_logits_nor_gradients(family, changes, packable, monkeypatch):
    monkeypatch.setattr("pfl.llm.training._packing._TOKENS_PER_PACK", 20)
    model = random_model(family, **changes)
    policy = policy_of(model)
    assert reads_trees(model) == packable
    generator = np.random.default_rng(0)
    prompts = [tuple(generator.integers(5, 8, size=n % 9 + 1).tolist()) for n in range(18)]

    def with_gradient(logits):
        model.zero_grad()
        logits.square().sum().backward(retain_graph=True)
        return logits, model.get_input_embeddings().weight.grad.clone()

    alone = torch.stack([model(torch.tensor([p])).logits[0, -1] for p in prompts])
    for tokens, recompute in ((None, False), ([9, 6], True)):
        expected = with_gradient(alone[:, tokens] if tokens else alone)
        together = with_gradient(policy.logits(prompts, tokens, recompute=recompute))
        torch.testing.assert_close(together, expected, atol=1e-3, rtol=1e-3)


def test_a_plain_batch_is_bounded_by_all_of_its_tokens():
    prompts = [(*[1] * 200, last) for last in range(100)]
    assert [len(pack) for pack in packs(prompts, as_trees=True)] == [100]
    assert max(map(len, packs(prompts, as_trees=False))) == 2


def test_bfloat16_does_not_round_the_moves_into_a_tie():
    model = random_model("llama").bfloat16()
    policy = policy_of(model)
    first, second = policy.action_tokens[:2]
    with torch.no_grad():
        model.lm_head.weight[[first, second]] = 4.0
        model.lm_head.weight[[first, second], 0] = torch.tensor([0.0, 1e-3]).bfloat16()
    rounded = model(torch.tensor([[5, 6]])).logits[0, -1]
    with torch.autocast("cpu", torch.bfloat16):
        (ours,) = policy.logits([(5, 6)], policy.action_tokens)
    assert (rounded[first] == rounded[second], ours[0] == ours[1]) == (True, False)


@pytest.mark.parametrize("native", [True, False])
def test_bfloat16_is_chosen_only_where_the_hardware_has_it(native, monkeypatch):
    def is_supported(including_emulation=True):
        return native or including_emulation

    monkeypatch.setattr(torch.cuda, "is_bf16_supported", is_supported)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    for device in map(torch.device, ("cuda", "cpu")):
        assert (chosen_dtype("auto", device) == torch.bfloat16) == native
        assert chosen_dtype("float32", device) == torch.float32


@pytest.mark.parametrize("engine", ["compact", "trl"])
def test_an_adapter_learns_in_float32_over_a_bfloat16_model(small, tmp_path, engine):
    config = replace(small, engine=engine, steps=1, batch_size=1, group_size=4)
    for dtype in ("bfloat16", "float32"):
        train(tmp_path / dtype, replace(config, dtype=dtype))
    assert adapter(tmp_path / "bfloat16").dtype == torch.float32
    assert not torch.equal(adapter(tmp_path / "bfloat16"), adapter(tmp_path / "float32"))


def test_a_models_generation_config_does_not_shape_its_replies():
    replies = []
    for habits in ({}, {"min_p": 0.9, "no_repeat_ngram_size": 1, "suppress_tokens": [*range(200)]}):
        model = random_model("llama")
        model.generation_config.update(do_sample=True, **habits)
        policy = policy_of(model, constrained=False, max_new_tokens=6)
        torch.manual_seed(0)
        replies.append(policy.draw([(5, 6)] * 4, 1.0) + policy.draw([(5, 6)], 0.0))
    assert replies[0] == replies[1]


@pytest.mark.parametrize(
    ("template", "ending", "end_of_turn"),
    [
        ("qwen3", "P G<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n", "<|im_end|>"),
        ("qwen3_thinking_2507", "assistant\n<think>\n\n</think>\n\n", "<|im_end|>"),
        ("deepseek_r1_distill", "<think>\n\n</think>\n\n", "</s>"),
        ("gptoss", "P G<|end|><|start|>assistant<|channel|>final<|message|>", "<|return|>"),
        ("gemma", "user\nRules.\n\nP G<end_of_turn>\n<start_of_turn>model\n", "<end_of_turn>"),
        ("mistral", "[INST] Rules.\n\nP G [/INST]", "</s>"),
    ],
)
def test_a_prompt_ends_where_the_answer_begins(template, ending, end_of_turn):
    tokenizer = tokenizer_with(template)
    policy = policy_of(random_model("llama"), tokenizer, constrained=False)
    assert tokenizer.decode(policy.prompt(TALK)).endswith(ending)
    assert tokenizer.decode(policy.tokens_of("Up")) == f"Up{end_of_turn}"
    assert tokenizer.convert_tokens_to_ids(end_of_turn) in policy.ends


def test_a_prompt_that_the_model_cannot_hold_is_refused():
    policy = policy_of(random_model("gpt2", n_positions=12))
    assert len(policy.prompt(TALK)) == 9
    with pytest.raises(ContextOverflowError, match="has 13 tokens, and the model reads 12"):
        policy.prompt((("user", "P " * 10),))


def test_a_reply_stops_where_the_context_ends_and_counts_as_cut_off():
    policy = policy_of(random_model("gpt2", n_positions=12), constrained=False, max_new_tokens=5)
    policy.ends, policy.model.generation_config.eos_token_id = {0}, None
    with torch.no_grad():
        policy.model.lm_head.weight[0] = 0  # Never the likeliest, so that no reply ends.
    replies = policy.draw([(5,) * length for length in (3, 12, 10, 8)], 0.0)
    assert [len(reply) for reply in replies] == [5, 1, 3, 5]
    assert policy.text_of(replies[0]).fault == "cut_off"
    assert policy.text_of((*replies[0], 0)).fault is None


def test_a_local_agent_that_outgrows_its_context_loses(tmp_path):
    for part in (random_model("gpt2", n_positions=40), tiny_model(0)[1]):
        part.save_pretrained(tmp_path)
    task = Task.from_row({"board": "SFFFFFFFFG", "max_steps": 20})
    summary = evaluate([task], LocalAgent(tmp_path), text={"system_prompt": ""})
    assert (summary["success_rate"], summary["errors"]) == (0, 0)
    assert summary["terminate_reasons"]["context_overflow"] == 1
    assert summary["tokens_per_episode"]["prompt"] > 10


def test_a_template_that_fails_is_named():
    tokenizer = tokenizer_with("gemma")
    tokenizer.chat_template = "{{ raise_exception('Needs a document') }}"
    with pytest.raises(ValueError, match=r"chat template .* Needs a document"):
        policy_of(random_model("llama"), tokenizer)


@pytest.mark.filterwarnings("ignore:training changed no weight")
@pytest.mark.parametrize(
    ("family", "template", "changes"),
    [
        ("qwen3", "qwen3", {}),
        ("qwen3", "qwen3", {"constrained": False}),
        ("gpt_oss", "gptoss", {}),
        ("gpt_oss", "gptoss", {"constrained": False}),
        ("gemma2", "gemma", {"constrained": False}),
        ("gemma3", "gemma3", {}),
        ("mistral", "mistral_v3", {}),
        ("gpt2", "mistral", {"text": {"history": 1}}),
    ],
)
def test_trl_scores_each_reply_after_the_prompt_that_a_player_gets(
    small, tmp_path, monkeypatch, family, template, changes
):
    windowed = {"sliding_window": 16} if family not in ("qwen3", "gpt2") else {}
    model, tokenizer = random_model(family, **windowed), tokenizer_with(template)
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "model")
    turns, scored = [], []
    draw, score = Policy.draw, _trl._Trainer._get_per_token_logps_and_entropies

    def watched_draw(self, prompts, temperature):
        replies = draw(self, prompts, temperature)
        turns.extend((*turn, temperature) for turn in zip(prompts, replies, strict=True))
        return replies

    def watched_score(*arguments, **options):
        result = score(*arguments, **options)
        scored.extend(result[0][result[0] != 0].tolist())
        return result

    monkeypatch.setattr(Policy, "draw", watched_draw)
    monkeypatch.setattr(_trl._Trainer, "_get_per_token_logps_and_entropies", watched_score)
    sizes = {"steps": 1, "batch_size": 1, "group_size": 2, "dtype": "float32"}
    sizes |= {"max_new_tokens": 2} if "constrained" in changes else {}
    config = replace(small, model=str(tmp_path / "model"), tasks=corridors(tmp_path), **sizes)
    text = {"system_prompt": "Rules.", "examples": 0, **changes.get("text", {})}
    train(tmp_path / "run", replace(config, engine="trl", **changes | {"text": text}))

    sampled, expected = [turn[:2] for turn in turns if turn[2]], []
    moves = [tokenizer.encode(move)[0] for move in ("Left", "Down", "Right", "Up")]
    among = moves if changes.get("constrained", True) else list(range(300))
    for prompt, reply in sampled:
        logits = model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1, among]
        expected += logits.log_softmax(1)[range(len(reply)), [*map(among.index, reply)]].tolist()
    assert len(sampled) >= 4
    assert sorted(scored) == pytest.approx(sorted(expected), abs=2e-3)

    # The saved agent, given the same replies, is shown the same tokens.
    agent, (task,) = LocalAgent(tmp_path / "run"), read_tasks(tmp_path / "train.jsonl")
    own, shown = iter([reply for _, reply in sampled[::2]] * 2), []
    monkeypatch.setattr(Policy, "draw", lambda _, asked, __: shown.extend(asked) or [next(own)])
    evaluate([task], agent)
    assert shown[:2] == [prompt for prompt, _ in sampled[:4:2]]
    env = TextLake(task.make_env(), **agent.text_options)
    assert env.reset(seed=0)[0] in tokenizer.decode(shown[0])
