"use strict";
// A step's samples, a prompt at a time, with their rewards.

const ENDINGS = {
  length: "cut off",
  overlong_prompt: "prompt too long",
  max_turns: "out of turns",
  environment_failure: "environment failed",
};

// Green for the best that a step gave and red for the worst, whatever the scale of its rewards.
function rewardPill(reward, [worst, best]) {
  const share = best > worst ? (reward - worst) / (best - worst) : Number(reward > 0);
  const kind = share > 2 / 3 ? "finished" : share < 1 / 3 ? "failed" : "queued";
  return html(`span.pill.reward.${kind}`, { title: "Reward" }, formatNumber(reward, 3));
}

function sampleRow(sample, range) {
  const facts = [
    sample.extracted_answer !== null && `answered ${sample.extracted_answer}`,
    plural(sample.input_lengths - sample.prompt_length, "token"),
    ENDINGS[sample.stop_reason],
    sample.sample_loss_mask === 0 && "masked",
    ...Object.entries(sample.reward_parts).map(([name, value]) => `${name} ${formatNumber(value, 3)}`),
  ];
  const about = facts.filter(Boolean).join(" · ");
  return html(
    "div.sample",
    {},
    rewardPill(sample.rewards, range),
    html("pre", {}, sample.response),
    html("small", { title: about }, about),
  );
}

// A chat template puts the question last, between lines of its own.
function gistOf(prompt) {
  const lines = String(prompt ?? "")
    .replace(/<\|[^|\n]*\|>(system|user|assistant)?/g, "")
    .split("\n");
  return lines.map((line) => line.trim()).findLast(Boolean);
}

class Rollouts {
  constructor(job) {
    // With no `step`, it follows the latest. A click holds the step, so that it stays while it is read.
    Object.assign(this, { job, kind: "train", step: undefined, page: undefined, group: 0, validationSteps: [] });
    const button = (label, text, onclick) => html("button", { "aria-label": label, onclick }, text);
    const typed = () => this.input.value !== "" && this.input.checkValidity() && this.#go(this.input.valueAsNumber);
    this.input = html("input", { type: "number", min: 0, "aria-label": "Step", onchange: typed });
    this.latest = button("Follow the latest step", "Latest", () => this.#go(undefined));
    this.kinds = choice({ train: "Training", val: "Validation" }, (kind) => {
      this.kind = kind;
      this.#go(undefined);
    });
    const tools = [
      this.kinds,
      html(
        "div.choice",
        {},
        button("Earlier step", "‹", () => this.#move(-1)),
        this.input,
        button("Later step", "›", () => this.#move(1)),
        this.latest,
      ),
    ];
    this.list = html("div.prompts", { onclick: ({ target }) => this.#pick(target.closest("button")) });
    this.detail = html("div.group", { onpointerdown: () => this.#hold() });
    this.content = html("div.card.rollouts", {}, this.list, this.detail);
    this.empty = html("p.card.empty");
    this.node = section("Rollouts", tools, this.content, this.empty);
    this.node.hidden = true;
  }

  // `progress` is any value that changes with each step.
  async refresh(job, validationSteps, progress) {
    this.node.hidden = ["sft", "dpo", "rm"].includes(job.algorithm);
    if (this.node.hidden) return;
    this.kinds.hidden = job.algorithm === "eval";
    if (this.kinds.hidden) this.kind = "val";
    this.validationSteps = validationSteps;
    const due = this.kind === "train" ? job.step : validationSteps.at(-1);
    const behind = this.page?.step !== due && job.state === "running";
    if (this.step === undefined && (progress !== this.progress || behind)) await this.#load();
    this.progress = progress;
  }

  #go(step) {
    Object.assign(this, { step, group: 0 });
    this.#load();
  }

  #move(by) {
    const from = this.step ?? this.page?.step ?? 0;
    const steps = this.kind === "train" ? [from + by] : this.validationSteps;
    const to = by < 0 ? steps.findLast((step) => step < from) : steps.find((step) => step > from);
    if (to >= 0) this.#go(to);
  }

  #hold() {
    this.step = this.page.step;
    this.asking = undefined;
    this.#draw();
  }

  #pick(button) {
    if (!button) return;
    this.#hold();
    if (button.dataset.group === undefined) return this.#load(this.page);
    this.group = Number(button.dataset.group);
    this.detail.scrollTop = 0;
    this.#draw();
  }

  // Adds to `earlier` pages, if they are given.
  async #load(earlier) {
    const step = this.step ?? (this.kind === "val" ? this.validationSteps.at(-1) : undefined);
    const asking = call("samples", { id: this.job, kind: this.kind, step, offset: earlier?.next });
    this.asking = asking;
    const page = await asking.catch((error) => ({ step: null, samples: [], problem: error.message }));
    if (this.asking !== asking) return;
    this.page = { ...page, samples: [...(earlier?.samples ?? []), ...page.samples] };
    this.#draw();
  }

  #draw() {
    const { samples, step, next, problem } = this.page;
    this.latest.setAttribute("aria-pressed", this.step === undefined);
    if (document.activeElement !== this.input) this.input.value = this.step ?? step ?? "";
    this.content.hidden = !samples.length;
    this.empty.hidden = samples.length > 0;
    const none = this.step === undefined ? "No samples yet" : `Step ${this.step} logged no samples of this kind`;
    patch(this.empty, problem || none);
    if (!samples.length) return;

    const byGroup = new Map(samples.map(({ group }) => [group, []]));
    for (const sample of samples) byGroup.get(sample.group).push(sample);
    const groups = [...byGroup.values()];
    const range = extent([samples.map(({ rewards }) => rewards)]);
    const entry = (group, index) =>
      html(
        "button",
        { "data-group": index, "aria-pressed": String(index === this.group) },
        rewardPill(group.reduce((sum, { rewards }) => sum + rewards, 0) / group.length, range),
        html("span.name", {}, gistOf(group[0].prompt) ?? `Prompt ${index + 1}`),
      );
    patch(this.list, groups.map(entry), next !== null && html("button.more", {}, "Show more"));

    const group = groups[this.group] ?? groups[0];
    const { prompt, ground_truth: truth, data_location: location } = group[0];
    patch(
      this.detail,
      html(
        "div.prompt",
        {},
        html("pre", {}, prompt),
        html("small", {}, "Ground truth ", html("b", {}, truth), location && ` · ${location}`),
      ),
      group.map((sample) => sampleRow(sample, range)),
    );
  }
}
