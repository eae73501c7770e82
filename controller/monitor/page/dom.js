"use strict";
// Builds elements and words numbers. Text only ever becomes a text node, so nothing that a job wrote can be markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) continue;
    if (name === "style")
      node.style.cssText = value; // The content policy forbids the attribute.
    else if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

// `spec` is a tag with its classes, such as "span.pill.running".
function html(spec, attributes = {}, ...children) {
  const [tag, ...classes] = spec.split(".");
  return fill(document.createElement(tag), { class: classes.join(" ") || null, ...attributes }, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// Gives `parent` these children by changing only what differs, so that a refresh keeps selection, focus and scrolling.
// Listeners are not carried over.
function patch(parent, ...children) {
  const wanted = [...html("div", {}, children).childNodes];
  wanted.forEach((next, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(next);
    else if (old.isEqualNode(next)) return;
    else if (old.nodeName !== next.nodeName || old.nodeType === Node.TEXT_NODE) old.replaceWith(next);
    else {
      for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
      fill(old, Object.fromEntries([...next.attributes].map(({ name, value }) => [name, value])), []);
      patch(old, [...next.childNodes]);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function section(title, tools, ...content) {
  return html("section", {}, html("header", {}, html("h2", {}, title), html("div.tools", {}, tools)), content);
}

function table(headings, rows) {
  const heading = (text) => html(text.startsWith(">") ? "th.number" : "th", {}, text.replace(/^>/, ""));
  return html("table", {}, html("thead", {}, html("tr", {}, headings.map(heading))), html("tbody", {}, rows));
}

// A row of buttons of which one is pressed, at first the first. `options` maps values to labels.
function choice(options, onChange) {
  const buttons = Object.entries(options).map(([value, label], index) => {
    const onclick = ({ target }) => {
      for (const button of buttons) button.setAttribute("aria-pressed", button === target);
      onChange(value);
    };
    return html("button", { "aria-pressed": String(index === 0), onclick }, label);
  });
  return html("div.choice", { role: "group" }, buttons);
}

function meter(share, kind = "") {
  const width = `width: ${Math.min(100, 100 * share).toFixed(1)}%`;
  return html(`div.meter${kind && "."}${kind}`, {}, html("div", { style: width }));
}

function formatCount(value) {
  return value.toLocaleString("en-US", { maximumFractionDigits: 0 });
}

function formatNumber(value, digits = 4) {
  if (value === undefined) return "–";
  if (!Number.isFinite(value)) return "not finite";
  const size = Math.abs(value);
  if (size === 0) return "0";
  if (size < 1e-3 || size >= 1e15) return Number(value.toPrecision(digits - 1)).toExponential();
  return value.toLocaleString("en-US", {
    maximumSignificantDigits: digits,
    notation: size >= 1e4 ? "compact" : "standard",
  });
}

function formatSeconds(seconds) {
  if (seconds === undefined) return "–";
  if (seconds > 0 && seconds < 1) return `${Number((1000 * seconds).toPrecision(seconds < 0.01 ? 2 : 3))} ms`;
  if (seconds < 59.95) return `${Number(seconds.toPrecision(3))} s`;
  const whole = Math.round(seconds);
  const pair = (large, largeUnit, small, smallUnit) =>
    `${Math.floor(large)} ${largeUnit}` + (small >= 1 ? ` ${Math.floor(small)} ${smallUnit}` : "");
  if (whole < 3600) return pair(whole / 60, "min", whole % 60, "s");
  if (whole < 86400) return pair(whole / 3600, "h", (whole / 60) % 60, "min");
  return pair(whole / 86400, "d", (whole / 3600) % 24, "h");
}

function formatSince(time, now) {
  return formatSeconds(Math.max(0, Math.round(now - time)));
}

function formatBytes(bytes) {
  return bytes >= 2 ** 30 ? `${formatNumber(bytes / 2 ** 30, 3)} GiB` : `${formatNumber(bytes / 2 ** 20, 3)} MiB`;
}

function plural(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}
