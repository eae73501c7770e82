"use strict";
// Where a step's time goes.

const VALIDATION_TIME = "timing/validation/total_validation_time";

// These do not overlap: reward_calculation, which falls within generation, is left out.
const PHASES = [
  ["timing/train/generation", "Generation", palette(0)],
  ["timing/train/exposed_generation", "Wait for generation", palette(0)],
  ["timing/train/prepare_for_generation/total", "Weight sync", "var(--text)"],
  ["timing/train/weight_sync", "Weight sync", "var(--text)"],
  ["timing/train/policy_and_reference_logprobs", "Log-probs", palette(3)],
  ["timing/train/value_inference", "Value inference", palette(6)],
  ["timing/train/value_training", "Value training", palette(7)],
  ["timing/train/policy_training", "Training", palette(2)],
  [VALIDATION_TIME, "Validation", palette(1)],
  ["timing/train/checkpointing", "Checkpointing", palette(4)],
  ["timing/train/data_processing", "Data", palette(5)],
  ["timing/train/advantage_calculation", "Advantages", "var(--muted)"],
];

// Stackable series of seconds a step, each with its `average` over the run. Empty before the first step.
function phasesOf(curves) {
  const total = curves[STEP_TIME];
  if (!total?.step.length) return [];
  const stepsIn = (curve, i) => curve.count?.[i] ?? 1;
  const x = total.step.map((step) => Math.floor(step / total.span) * total.span + (total.span - 1) / 2);
  const places = new Map(total.step.map((step, i) => [Math.floor(step / total.span), i]));

  // A phase that only some steps have is spread over all the steps of a point.
  const phases = PHASES.filter(([metric]) => curves[metric]).map(([metric, name, color]) => {
    const curve = curves[metric];
    const y = x.map(() => 0);
    curve.step.forEach((step, i) => {
      const place = step > 0 ? places.get(Math.floor(step / total.span)) : undefined;
      if (place !== undefined) y[place] += (curve.mean[i] * stepsIn(curve, i)) / stepsIn(total, place);
    });
    return { name, color, x, y };
  });
  const rest = total.mean.map((seconds, i) => Math.max(0, seconds - phases.reduce((sum, { y }) => sum + y[i], 0)));
  phases.push({ name: "Other", color: "var(--faint)", x, y: rest });

  const overSteps = (values) => values.reduce((sum, value, i) => sum + value * stepsIn(total, i), 0);
  const steps = overSteps(x.map(() => 1));
  return phases
    .map((phase) => ({ ...phase, average: overSteps(phase.y) / steps }))
    .filter(({ average }) => average > 0);
}

function averageStep(phases) {
  return phases.reduce((sum, { average }) => sum + average, 0);
}

// One bar, as wide as the average step is of `fullSeconds`.
function phaseBar(phases, fullSeconds = averageStep(phases)) {
  const part = ({ name, color, average }) =>
    html("div", {
      title: `${name}: ${formatSeconds(average)}`,
      style: `background: ${color}; flex: ${(average / fullSeconds) * 1e3}`,
    });
  return html("div.stack", { style: `width: ${(100 * averageStep(phases)) / fullSeconds}%` }, phases.map(part));
}

class StepTime {
  constructor() {
    this.chart = new Chart();
    this.summary = html("div.phases");
    this.node = section("Where a step's time goes", [], html("div.card.step-time", {}, this.chart.node, this.summary));
    this.node.hidden = true;
  }

  show(curves) {
    const phases = phasesOf(curves);
    this.node.hidden = !phases.length;
    if (!phases.length) return;
    const whole = averageStep(phases);
    const row = ({ name, color, average }) => [
      html("span", {}, swatch(color), name),
      html("b", {}, formatSeconds(average)),
      html("small", {}, `${((100 * average) / whole).toFixed(1)}%`),
    ];
    patch(
      this.summary,
      html("h3", {}, "The average step", html("b", {}, formatSeconds(whole))),
      phaseBar(phases),
      html("div.rows", {}, [...phases].sort((a, b) => b.average - a.average).map(row)),
    );
    const barWidth = curves[STEP_TIME].span;
    this.chart.show({ label: "Seconds in each phase", series: phases, format: formatSeconds, barWidth });
  }
}
