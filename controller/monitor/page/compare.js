"use strict";
// Draws the runs that `reins compare` wrote into its file.

const comparison = JSON.parse(document.querySelector("#comparison").textContent);
const runs = comparison.runs.map((run, index) => ({ ...run, color: palette(index), phases: phasesOf(run.curves) }));
const board = new CurveBoard();

function runName({ name, color }) {
  return html("span.run", {}, swatch(color), name);
}

function summaryTable() {
  const metrics = keyMetricsOf(runs).slice(0, 4);
  const hidden = new Set();
  const row = (run) => {
    const onchange = ({ target }) => {
      hidden[target.checked ? "delete" : "add"](run);
      board.show(runs.filter((each) => !hidden.has(each)));
    };
    const lastStep = extent(Object.values(run.curves).map(({ step }) => step))[1];
    return html(
      "tr",
      {},
      html("td", {}, html("label", {}, html("input", { type: "checkbox", checked: true, onchange }), runName(run))),
      html("td.number", {}, lastStep >= 0 ? formatCount(lastStep) : "–"),
      html(
        "td.number",
        {},
        formatSeconds(run.phases.length ? timesAt([Infinity], run.curves[STEP_TIME])[0] : undefined),
      ),
      metrics.map(({ name }) => html("td.number", {}, formatNumber(run.curves[name]?.latest))),
    );
  };
  return table(["Run", ">Steps", ">Time in steps", ...metrics.map(({ name }) => `>Last ${name}`)], runs.map(row));
}

function differences() {
  if (!comparison.differences.length) return html("p.card.empty", {}, "No settings differ");
  const cell = (text) => html("td", {}, text === null ? html("small", {}, "not set") : html("code", {}, text));
  const heading = html(
    "tr",
    {},
    html("th", {}, "Key"),
    runs.filter((run) => run.has_config).map((run) => html("th", {}, runName(run))),
  );
  const rows = comparison.differences.map(({ key, values }) => html("tr", {}, [key, ...values].map(cell)));
  return html(
    "div.card.scrolls.differences",
    {},
    html("table", {}, html("thead", {}, heading), html("tbody", {}, rows)),
  );
}

function stepTimes() {
  const timed = runs.filter(({ phases }) => phases.length);
  if (!timed.length) return null;
  const longest = Math.max(...timed.map(({ phases }) => averageStep(phases)));
  const colors = new Map(timed.flatMap(({ phases }) => phases.map(({ name, color }) => [name, color])));
  const row = (run) => [
    html("span", {}, run.name),
    html("div", {}, phaseBar(run.phases, longest)),
    html("b", {}, formatSeconds(averageStep(run.phases))),
  ];
  const legend = [...colors].map(([name, color]) => html("small", {}, swatch(color), name));
  return section("Where a step's time goes", legend, html("div.card.step-times", {}, timed.map(row)));
}

fill(document.querySelector("main"), {}, [
  html("div.title", {}, html("h1", {}, `Comparison of ${plural(runs.length, "run")}`)),
  html("div.card.scrolls.runs", {}, summaryTable()),
  runs.filter((run) => run.has_config).length > 1 && section("How their configs differ", [], differences()),
  board.node,
  stepTimes(),
]);
board.show(runs);
