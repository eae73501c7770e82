"use strict";
// The charts of one run or several. A run has a `name`, a `color`, and `curves` as controller/monitor/curves.h gives.

const STEP_TIME = "timing/train/total_step_time";

// In the order shown. Names with `-` take in every validation set.
const KEY_METRICS = [
  ["train/reward", "Reward"],
  ["validation/score", "Score"],
  ["validation/accuracy", "Validation accuracy"],
  ["validation-/accuracy", "Validation accuracy"],
  ["train/loss", "Loss"],
  ["validation/val_loss", "Validation loss"],
  ["validation-/loss", "Validation loss"],
  ["train/accuracy", "Accuracy"],
  ["train/kl_penalty", "KL from the reference"],
  ["train/approx_entropy", "Entropy"],
  ["train/critic/loss", "Value loss"],
  ["train/mean_gen_tokens_per_sample", "Response length"],
  ["train/grad_norm", "Gradient norm"],
  ["performance/tokens_per_sec", "Tokens a second"],
  ["train/token_mult_prob_error", "Generator's probability error"],
];
const KEY_PREFIXES = KEY_METRICS.map(([name]) => name.replace(/-\/.*/, "-"));

function metricsOf(runs) {
  return [...new Set(runs.flatMap(({ curves }) => Object.keys(curves)))].sort();
}

// A run with no KL penalty logs 0 for it, which is not a measurement.
function keyMetricsOf(runs) {
  const hasKl = runs.some(({ curves }) => curves["train/kl_penalty"]?.mean.some(Boolean));
  const names = metricsOf(runs).filter((name) => hasKl || name !== "train/kl_penalty");
  return KEY_METRICS.flatMap(([key, title]) =>
    names.filter((name) => name.replace(/^validation-[^/]*/, "validation-") === key).map((name) => ({ name, title })),
  );
}

function palette(index) {
  return `var(--series-${index % 8})`;
}

// A mean over a centred window, which does not lag as a running average does.
function trendOf(values) {
  const reach = Math.round(values.length / 30);
  if (reach < 2) return undefined;
  return values.map((_, index) => {
    const near = values.slice(Math.max(0, index - reach), index + reach + 1);
    return near.reduce((sum, value) => sum + value) / near.length;
  });
}

// The seconds that a run had spent in its steps by each of `steps`, which rise.
function timesAt(steps, { step = [], mean, count } = {}) {
  let [index, spent] = [0, 0];
  return steps.map((until) => {
    for (; index < step.length && step[index] <= until; ++index) spent += mean[index] * (count?.[index] ?? 1);
    const into = index > 0 && index < step.length ? until - step[index - 1] : 0;
    return spent + (into && into * mean[index]);
  });
}

class CurveBoard {
  // `onScope` is called when `everything` changes.
  constructor(onScope = () => {}) {
    Object.assign(this, { runs: [], cards: new Map(), everything: false, smooth: true, byTime: false });
    const set = (name, value) => {
      this[name] = value;
      this.show(this.runs);
    };
    this.filter = html("input", {
      type: "search",
      placeholder: "Filter",
      "aria-label": "Filter metrics",
      hidden: true,
    });
    this.filter.addEventListener("input", () => this.show(this.runs));
    const tools = [
      this.filter,
      choice({ key: "Key metrics", all: "All" }, (scope) => {
        this.filter.hidden = scope !== "all";
        set("everything", scope === "all");
        onScope();
      }),
      choice({ step: "By step", time: "By time" }, (axis) => set("byTime", axis === "time")),
      choice({ smooth: "Smooth", raw: "Raw" }, (style) => set("smooth", style === "smooth")),
    ];
    this.grid = html("div.grid");
    this.empty = html("p.card.empty", {}, "No metrics");
    this.node = section("Curves", tools, this.grid, this.empty);
  }

  show(runs) {
    this.runs = runs;
    const wanted = this.filter.value.trim().toLowerCase();
    const metrics = this.everything
      ? metricsOf(runs)
          .filter((name) => name.toLowerCase().includes(wanted))
          .map((name) => ({ name, title: name }))
      : keyMetricsOf(runs);
    const cards = metrics.map((metric) => this.#card(metric));
    const shown = this.grid.children;
    if (cards.length !== shown.length || cards.some((card, i) => card !== shown[i]))
      this.grid.replaceChildren(...cards);
    this.empty.hidden = cards.length > 0;
  }

  #card({ name, title }) {
    if (!this.cards.has(name)) {
      const [caption, chart] = [html("figcaption"), new Chart()];
      this.cards.set(name, { caption, chart, node: html("figure.card", { "data-metric": name }, caption, chart.node) });
    }
    const { caption, chart, node } = this.cards.get(name);
    const runs = this.runs.filter(({ curves }) => Object.hasOwn(curves, name));
    const format = name.endsWith("_bytes") ? formatBytes : formatNumber;
    const notFinite = runs.reduce((sum, { curves }) => sum + curves[name].not_finite, 0);
    patch(
      caption,
      html("div", {}, html("h3", { title }, title), title !== name && html("small", {}, name)),
      notFinite > 0 && html("span.pill.failed", {}, `${formatCount(notFinite)} not finite`),
      this.runs.length === 1 && html("b", {}, format(runs[0].curves[name].latest ?? NaN)),
    );
    const series = runs.map((run) => {
      const { step, mean, min, max } = run.curves[name];
      const x = this.byTime ? timesAt(step, run.curves[STEP_TIME]) : step;
      const trend = this.smooth ? trendOf(mean) : undefined;
      return { name: run.name, color: run.color, x, y: mean, low: min, high: max, trend };
    });
    chart.show({ label: title, series, format, axis: this.byTime ? TIME_AXIS : STEP_AXIS });
    return node;
  }
}
