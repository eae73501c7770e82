"use strict";
// The queue and the nodes.

function statePill(state) {
  return html(`span.pill.${state}`, {}, state);
}

function tile(label, value, ...notes) {
  return html("div.card.tile", {}, html("small", {}, label), html("b", {}, value), html("div.note", {}, notes));
}

function stepsOf({ step, last_step: last }) {
  return last > 0 ? `${formatCount(step)} / ${formatCount(last)}` : "–";
}

function jobTime(job, now) {
  if (job.state === "queued") return `submitted ${formatSince(job.submitted_at, now)} ago`;
  if (job.ended_at) return `ended ${formatSince(job.ended_at, now)} ago`;
  return job.started_at ? `for ${formatSince(job.started_at, now)}` : "";
}

function jobRow(job, now) {
  const metrics = job.metrics ?? {};
  const about = [job.algorithm.toUpperCase(), job.model, job.user].filter(Boolean).join(" · ");
  const note = job.reason?.split("\n")[0] ?? jobTime(job, now);
  const figures = ["train/reward", "train/loss", "performance/tokens_per_sec"];
  return html(
    "tr",
    { "data-job": job.id },
    html("td.number.id", {}, job.id),
    html(
      "td.wide",
      {},
      html("a", { href: `#job=${job.id}` }, job.name || `Job ${job.id}`),
      html("small", { title: about }, about),
    ),
    html(
      "td.wide",
      {},
      statePill(job.state),
      job.restarts > 0 && html("span.pill.restarts", {}, plural(job.restarts, "restart")),
      html("small", { title: note }, note),
    ),
    html("td.steps", {}, stepsOf(job), job.last_step > 0 && meter(job.step / job.last_step, job.state)),
    figures.map((name) => html("td.number", {}, formatNumber(metrics[name], 3))),
  );
}

function deviceRow(device, index) {
  const user = device.job
    ? html("a", { href: `#job=${device.job}` }, `job ${device.job}`)
    : html("small", {}, "no job");
  const gauge = (title, share, text) => html("div.gauge", { title }, meter(share), html("small", {}, text));
  const gauges = device.memory_bytes && [
    gauge("Use", device.utilization, `${Math.round(100 * device.utilization)}%`),
    gauge("Memory", device.used_memory_bytes / device.memory_bytes, formatBytes(device.used_memory_bytes)),
  ];
  return html("div.device", {}, html("small.index", {}, index), html("span.user", {}, user), gauges || null);
}

function nodeCard(node, now) {
  const kinds = [...new Set(node.devices.map(({ name }) => name))].join(", ");
  const about =
    node.state === "lost" && node.heard_at
      ? `last heard ${formatSince(node.heard_at, now)} ago`
      : `${node.devices.length} × ${kinds}`;
  return html(
    "div.card.node",
    {},
    html("header", {}, html("div", {}, html("h3", {}, node.name), html("small", {}, about)), statePill(node.state)),
    node.state !== "lost" && node.devices.map(deviceRow),
  );
}

function clusterTiles({ counts, nodes, jobs, queued_since: queuedSince, now }, isNewest) {
  const devices = nodes.filter(({ state }) => state !== "lost").flatMap((node) => node.devices);
  const busy = devices.filter(({ job }) => job).length;
  const others = ["draining", "drained", "lost"]
    .map((state) => [nodes.filter((node) => node.state === state).length, state])
    .filter(([count]) => count);
  const rate = jobs.reduce((sum, { metrics }) => sum + (metrics?.["performance/tokens_per_sec"] ?? 0), 0);
  return [
    tile(
      "Running",
      formatCount(counts.running ?? 0),
      isNewest && rate > 0 && `${formatNumber(rate, 3)} tokens a second`,
    ),
    tile("Queued", formatCount(counts.queued ?? 0), queuedSince > 0 && `longest wait ${formatSince(queuedSince, now)}`),
    tile("Finished", formatCount(counts.finished ?? 0), counts.failed > 0 && `${formatCount(counts.failed)} failed`),
    tile("Devices in use", `${busy} / ${devices.length}`, devices.length > 0 && meter(busy / devices.length)),
    tile(
      "Nodes ready",
      `${nodes.filter(({ state }) => state === "ready").length} / ${nodes.length}`,
      others.map((pair) => pair.join(" ")).join(", "),
    ),
  ];
}

class Overview {
  // Lists the jobs below the id `before`, if there is one.
  constructor(before) {
    this.before = before;
    this.node = html("div");
  }

  async refresh() {
    const cluster = await call("cluster", { before: this.before });
    const { jobs, nodes, now } = cluster;
    const empty = (text, command) => html("p.card.empty", {}, text, html("code", {}, command));
    const headings = [">Id", "Job", "State", "Step", ">Reward", ">Loss", ">Tokens/s"];
    const pages = [
      this.before && html("a", { href: "#" }, "Newest"),
      cluster.before > 0 && html("a", { href: `#before=${cluster.before}` }, "Older"),
    ];
    patch(
      this.node,
      html("div.tiles", {}, clusterTiles(cluster, !this.before)),
      section(
        "Jobs",
        pages,
        jobs.length
          ? html(
              "div.card.scrolls",
              {},
              table(
                headings,
                jobs.map((job) => jobRow(job, now)),
              ),
            )
          : empty("No jobs yet. Queue one with ", "reins submit CONFIG"),
      ),
      section(
        "Nodes",
        [],
        nodes.length
          ? html(
              "div.grid.nodes",
              {},
              nodes.map((node) => nodeCard(node, now)),
            )
          : empty("No nodes yet. Offer one with ", "reins agent"),
      ),
    );
  }
}
