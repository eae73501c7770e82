"""Replays the samples of a GRPO run through TRL's trainer, which must learn the same from them."""

import pytest
import torch
from datasets import Dataset
from safetensors.torch import load_file
from trl import GRPOConfig, GRPOTrainer

from tests.support.launches import read_lines

STEPS, PROMPTS, GENERATIONS = 3, 4, 16
# With the default epsilon, Adam turns a gradient's rounding error into a full-sized step.
ADAM_EPSILON = 1e-4
SHARED = (
    "++grpo.use_leave_one_out_baseline=false",
    "++loss_fn.reference_policy_kl_penalty=0.5",
    "++policy.generation.temperature=0.8",
    "policy.generation.max_new_tokens=24",
    "++policy.max_grad_norm=0.3",
    "++policy.optimizer.kwargs.weight_decay=0",
    f"++policy.optimizer.kwargs.eps={ADAM_EPSILON}",
)
VARIANTS = {
    # TRL adds 1e-4 to a group's deviation, and NeMo RL 1e-6.
    "token-level": ((), {"loss_type": "dapo", "scale_rewards": "group"}, 2e-3),
    "gspo": (
        ("++grpo.normalize_rewards=false", "++loss_fn={token_level_loss:false,sequence_level_importance_ratios:true}"),
        {"loss_type": "grpo", "scale_rewards": "none", "importance_sampling_level": "sequence"},
        2e-4,
    ),
}


def replay(model, steps, folder, settings):
    """Returns the trainer, and the advantages that it gave each step's samples."""
    advantages = []

    class Trainer(GRPOTrainer):
        def _generate_and_score_completions(self, inputs):
            scored = super()._generate_and_score_completions(inputs)
            advantages.append(scored["advantages"].tolist())
            return scored

    def logged_samples(_prompts, trainer):
        samples = steps[trainer.state.global_step]
        return {
            "prompt_ids": [s["token_ids"][: s["prompt_length"]] for s in samples],
            "completion_ids": [s["token_ids"][s["prompt_length"] :] for s in samples],
            "logprobs": [s["generation_logprobs"][s["prompt_length"] :] for s in samples],
            "logged_reward": [s["rewards"] for s in samples],
        }

    config = GRPOConfig(
        folder,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        max_steps=STEPS,
        per_device_train_batch_size=PROMPTS * GENERATIONS,
        num_generations=GENERATIONS,
        temperature=0.8,
        beta=0.5,
        use_bias_correction_kl=True,
        learning_rate=3e-3,
        lr_scheduler_type="constant",
        adam_epsilon=ADAM_EPSILON,
        max_grad_norm=0.3,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        **settings,
    )
    trainer = Trainer(
        str(model),
        reward_funcs=lambda logged_reward, **_: logged_reward,
        rollout_func=logged_samples,
        train_dataset=Dataset.from_dict({"prompt": ["unused"] * PROMPTS * STEPS}),
        args=config,
    )
    trainer.train()
    return trainer, advantages


@pytest.mark.filterwarnings("ignore:You are using `rollout_func`")
@pytest.mark.parametrize("variant", VARIANTS)
def test_advantages_losses_gradients_and_weights(launch, tiny_recipe, tiny_llama, tmp_path, variant):
    overrides, settings, tolerance = VARIANTS[variant]
    run = launch("run", tiny_recipe, *SHARED, *overrides).finish()
    steps = [read_lines(run.log_folder / f"train_data_step{step + 1}.jsonl") for step in range(STEPS)]

    trainer, advantages = replay(tiny_llama, steps, tmp_path, settings)

    for samples, ours, theirs, their_advantages in zip(
        steps, run.metrics, trainer.state.log_history[:STEPS], advantages, strict=True
    ):
        assert any(their_advantages)
        assert [sample["advantages"][-1] for sample in samples] == pytest.approx(their_advantages, rel=tolerance)
        assert ours["train/loss"] == pytest.approx(theirs["loss"], rel=tolerance, abs=1e-5)
        assert ours["train/grad_norm"] == pytest.approx(theirs["grad_norm"], rel=tolerance)
    assert run.metrics[-1]["train/kl_penalty"] > 1e-3
    start, end = (load_file(folder / "model.safetensors") for folder in (tiny_llama, run.log_folder / "model"))
    for name, weight in trainer.model.state_dict().items():
        assert torch.dist(end[name], weight) < tolerance * torch.dist(start[name], weight), name
