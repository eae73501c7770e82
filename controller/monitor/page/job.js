"use strict";
// One job: how it stands, its curves, its rollouts and its log.

const MOST_LOG_LINES = 1000;

function jobTiles(job, phases, now) {
  const running = job.state === "running";
  const stepSeconds = phases.length ? averageStep(phases) : undefined;
  const left =
    running && stepSeconds && `about ${formatSeconds(Math.ceil((job.last_step - job.step) * stepSeconds))} left`;
  const since = (time) => `${formatSince(time, now)} ago`;
  const saved = job.checkpoint_step > 0;
  return [
    tile("Step", stepsOf(job), job.last_step > 0 && meter(job.step / job.last_step, job.state)),
    tile(
      job.ended_at ? "Ran for" : "Running for",
      job.started_at ? formatSince(job.started_at, job.ended_at ?? now) : "–",
      left || (job.ended_at && `ended ${since(job.ended_at)}`),
    ),
    tile(
      "Average step",
      formatSeconds(stepSeconds),
      running && job.device && job.step > 0 && `the last ended ${since(job.stepped_at)}`,
    ),
    tile(
      "Checkpoint",
      saved ? `step ${formatCount(job.checkpoint_step)}` : job.checkpoint_dir ? "none yet" : "off",
      saved && job.checkpointed_at && `saved ${since(job.checkpointed_at)}`,
    ),
    job.needs.generators > 0 && tile("Generators", `${job.generators.length} / ${job.needs.generators}`),
    tile("Restarts", formatCount(job.restarts), job.attempts > 0 && `attempt ${job.attempts}`),
  ];
}

function jobHeading(job, needs) {
  const where = [...new Set([...job.placement, ...job.generators].map(({ node }) => node))].join(", ");
  const about = [`Job ${job.id}`, job.algorithm.toUpperCase(), job.model, job.user, needs + (where && ` on ${where}`)];
  const notice = (kind, title, text) =>
    text && html(`div.notice.${kind}`, {}, title && html("b", {}, title), html("pre", {}, text));
  return [
    html("div.title", {}, html("h1", {}, job.name || `Job ${job.id}`), statePill(job.state)),
    html("p.about", {}, about.filter(Boolean).join(" · ")),
    notice(job.state, "", job.reason),
    job.state !== "failed" &&
      !job.reason?.includes(job.last_fault) &&
      notice("restarts", "The last fault", job.last_fault),
  ];
}

function jobDetails(job) {
  const details = {
    Submitted: new Date(1000 * job.submitted_at).toLocaleString(),
    Priority: String(job.priority),
    Device: job.device,
    "Working directory": job.working_directory,
    Logs: job.log_folders.join("\n"),
    Checkpoints: job.checkpoint_dir,
    "Trained model": job.model_folder,
  };
  return Object.entries(details).map(([name, text]) => text && [html("dt", {}, name), html("dd", {}, text)]);
}

class JobView {
  // `wake` asks for a refresh at once.
  constructor(id, wake) {
    Object.assign(this, { id, wake, curves: {}, lastLine: 0 });
    this.heading = html("div");
    this.tiles = html("div.tiles");
    this.board = new CurveBoard(wake);
    this.stepTime = new StepTime();
    this.rollouts = new Rollouts(id);
    this.log = html("div.card.log", { tabindex: 0 });
    this.details = html("dl.card");
    const parts = [
      this.board.node,
      this.stepTime.node,
      this.rollouts.node,
      section("Log", [], this.log),
      section("Details", [], this.details),
    ];
    this.node = html("div", { hidden: true }, this.heading, this.tiles, parts);
  }

  async refresh() {
    const { job, needs, log, now } = await call("job", { id: this.id, after: this.lastLine });
    this.node.hidden = false;
    patch(this.heading, jobHeading(job, needs));
    patch(this.details, jobDetails(job));
    this.#extendLog(log);
    const progress = JSON.stringify([job.state, job.step, job.log_folders.length, this.lastLine]);
    try {
      await this.#refreshCurves(job, progress);
    } finally {
      patch(this.tiles, jobTiles(job, phasesOf(this.curves), now));
    }
    await this.rollouts.refresh(job, this.curves[VALIDATION_TIME]?.step ?? [], progress);
  }

  async #refreshCurves(job, progress) {
    const prefixes = this.board.everything ? "" : [...KEY_PREFIXES, "timing/"].join();
    if (this.drawn === progress + prefixes) return;
    const { curves, complete } = await call("curves", { id: this.id, prefixes });
    // A shared file system may show a step's line some time after the step is reported.
    const current = job.state !== "running" || (curves[STEP_TIME]?.step.at(-1) ?? 0) >= job.step;
    this.drawn = complete && current ? progress + prefixes : undefined;
    if (!complete) this.wake();
    this.curves = curves;
    this.board.show([{ name: "", color: palette(0), curves }]);
    this.stepTime.show(curves);
  }

  #extendLog(lines) {
    if (!lines.length) return;
    const { log } = this;
    const atEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 8;
    const row = (time, text) => html("div", {}, html("time", {}, time), html("span", {}, text));
    if (lines[0].number > this.lastLine + 1) log.append(row("", `… reins logs ${this.id} shows more`));
    log.append(...lines.map(({ time, text }) => row(new Date(1000 * time).toLocaleTimeString("en-GB"), text)));
    this.lastLine = lines.at(-1).number;
    while (log.childElementCount > MOST_LOG_LINES) log.firstChild.remove();
    if (atEnd) log.scrollTop = log.scrollHeight;
  }
}
