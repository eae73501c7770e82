"use strict";
// Draws lines or stacked bars as SVG, with a read-out that follows the pointer.

const CHART_MARGIN = { top: 8, right: 12, bottom: 22, left: 44 };

function roundInterval(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
}

function clockInterval(rough) {
  if (rough < 1) return roundInterval(rough);
  const seconds = [1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 14400, 21600, 43200];
  return seconds.find((interval) => interval >= rough) ?? 86400 * roundInterval(Math.max(1, rough / 86400));
}

function ticksBetween(low, high, interval) {
  const first = Math.ceil(low / interval - 1e-9);
  const count = Math.floor(high / interval + 1e-9) - first + 1;
  return Array.from({ length: Math.min(count, 50) || 0 }, (_, index) => (first + index) * interval);
}

function extent(arrays) {
  let [low, high] = [Infinity, -Infinity];
  for (const values of arrays) for (const value of values) [low, high] = [Math.min(low, value), Math.max(high, value)];
  return [low, high];
}

function nearestIndex(values, target) {
  let best = 0;
  values.forEach((value, index) => {
    if (Math.abs(value - target) < Math.abs(values[best] - target)) best = index;
  });
  return best;
}

const STEP_AXIS = {
  interval: (rough) => roundInterval(Math.max(1, rough)),
  tick: (step) => formatNumber(step, 6),
  title: (step) => `Step ${formatCount(step)}`,
};
const TIME_AXIS = { interval: clockInterval, tick: formatSeconds, title: (time) => `After ${formatSeconds(time)}` };

function swatch(color) {
  return html("span.swatch", { style: `background: ${color}` });
}

class Chart {
  constructor() {
    this.picture = svg("svg", { role: "img" });
    this.cursor = html("div.cursor");
    this.readout = html("div.readout");
    const point = (x) => {
      this.pointer = x;
      this.#drawReadout();
    };
    const listeners = {
      onpointermove: (event) => point(event.clientX - this.node.getBoundingClientRect().left),
      onpointerleave: () => point(undefined),
    };
    this.node = html("div.chart", listeners, this.picture, this.cursor, this.readout);
    new ResizeObserver(() => this.#draw()).observe(this.node);
  }

  // A series has `name`, `color`, and arrays `x` and `y`. A line may have `trend`, drawn over a faint `y`, and a band
  // from `low` to `high`. With `barWidth`, the series share their `x` and are stacked.
  show({ label, series, axis = STEP_AXIS, format = formatNumber, barWidth = 0 }) {
    Object.assign(this, { series: series.filter(({ x }) => x.length), axis, format, barWidth });
    this.picture.setAttribute("aria-label", label);
    this.#draw();
  }

  #draw() {
    const { clientWidth: width, clientHeight: height } = this.node;
    if (!width || !this.series) return;
    if (!this.series.length) return this.picture.replaceChildren();

    let [first, last] = extent(this.series.map(({ x }) => x));
    const pad = this.barWidth / 2 || (first === last ? 1 : 0);
    [first, last] = [first - pad, last + pad];
    const [low, high, interval] = this.#valueRange();
    // Enough digits to tell neighbouring ticks apart.
    const digits = Math.max(3, Math.ceil(Math.log10(Math.max(-low, high) / interval)) + 1);
    const ticks = ticksBetween(low, high, interval).map((value) => [value, this.format(value, digits)]);

    const { top, right, bottom } = CHART_MARGIN;
    const left = Math.max(CHART_MARGIN.left, ...ticks.map(([, text]) => 16 + 6.5 * text.length));
    this.toX = (x) => left + ((x - first) / (last - first)) * (width - left - right);
    this.toY = (y) => height - bottom - ((y - low) / (high - low)) * (height - top - bottom);

    const rows = ticks.map(([value, text]) => [
      svg("line", { x1: left, x2: width - right, y1: this.toY(value), y2: this.toY(value) }),
      svg("text", { x: left - 8, y: this.toY(value) + 4, "text-anchor": "end" }, text),
    ]);
    const columns = ticksBetween(first, last, this.axis.interval(((last - first) * 56) / (width - left))).map((x) =>
      svg("text", { x: this.toX(x), y: height - 4, "text-anchor": "middle" }, this.axis.tick(x)),
    );
    const marks = this.barWidth ? this.#bars() : this.series.map((series) => this.#line(series));
    this.picture.replaceChildren(svg("g", {}, rows, columns, marks));
    this.#drawReadout();
  }

  #valueRange() {
    const totals = () => this.series[0].y.map((_, index) => this.series.reduce((sum, { y }) => sum + y[index], 0));
    let [low, high] = extent(
      this.barWidth ? [[0], totals()] : this.series.flatMap(({ y, low = [], high = [] }) => [y, low, high]),
    );
    // Rounding error is not blown up into a trend.
    if (high - low <= 1e-4 * Math.abs(high)) {
      const room = Math.abs(high) / 100 || 1;
      [low, high] = [low === 0 ? 0 : low - room, high + room];
    }
    const interval = roundInterval((high - low) / 4.5);
    return [Math.floor(low / interval + 1e-9) * interval, Math.ceil(high / interval - 1e-9) * interval, interval];
  }

  #line({ x, y, trend, low, high, color }) {
    const points = (values) => values.map((value, i) => `${this.toX(x[i]).toFixed(1)},${this.toY(value).toFixed(1)}`);
    const dot = (value, i) => svg("circle", { cx: this.toX(x[i]), cy: this.toY(value), r: 2.6 });
    return svg(
      "g",
      { class: "series", style: `color: ${color}` },
      low && svg("polygon", { points: [...points(low), ...points(high).reverse()].join(" ") }),
      svg("polyline", { class: trend ? "raw" : "line", points: points(y).join(" ") }),
      trend && svg("polyline", { class: "line", points: points(trend).join(" ") }),
      x.length <= 12 && y.map(dot),
    );
  }

  #bars() {
    const slot = this.toX(this.barWidth) - this.toX(0);
    const width = slot < 5 ? slot : Math.min(slot * 0.76, 48);
    const floors = this.series[0].y.map(() => 0);
    return this.series.map(({ x, y, color }) => {
      const boxes = y.map((value, i) => {
        const from = this.toY(floors[i]);
        floors[i] += value;
        return `M${this.toX(x[i]) - width / 2},${from}h${width}V${this.toY(floors[i])}h${-width}z`;
      });
      return svg("path", { class: "bars", d: boxes.join(""), style: `fill: ${color}` });
    });
  }

  #drawReadout() {
    const shown = this.pointer !== undefined && this.series?.length > 0 && this.toX !== undefined;
    this.node.classList.toggle("pointed", shown);
    if (!shown) return;
    const candidates = this.series.map(({ x }) => x[nearestIndex(x.map(this.toX), this.pointer)]);
    const at = candidates[nearestIndex(candidates.map(this.toX), this.pointer)];
    const rows = this.series.map(({ name, color, x, y, low, high }) => {
      if (at < x[0] || at > x.at(-1)) return null;
      const i = nearestIndex(x, at);
      const range = low && html("small", {}, `${this.format(low[i])} to ${this.format(high[i])}`);
      return html("div", {}, swatch(color), html("span.name", {}, name), range, html("b", {}, this.format(y[i])));
    });
    patch(this.readout, html("small", {}, this.axis.title(at)), rows);
    const x = this.toX(at);
    this.cursor.style.left = `${x}px`;
    const [width, origin] = [this.readout.offsetWidth, this.node.getBoundingClientRect().left];
    const beside = x < this.node.clientWidth / 2 ? x + 10 : x - 10 - width;
    const room = document.documentElement.clientWidth - origin - width;
    this.readout.style.left = `${Math.max(4 - origin, Math.min(beside, room - 4))}px`;
  }
}
