// Time series as SVG that stretches to its box. Labels are HTML, so they keep their shape.

import { h } from "./dom.js";
import { choose, chosen } from "./state.js";
import { clock, dotted } from "./words.js";

const SIDE = 1000;

/** A round number, whose half is round too. @param {Series[]} series */
function ceiling(series) {
  const highest = Math.max(0, ...series.flatMap(({ points }) => points.map(({ value }) => value ?? 0))) || 1;
  const unit = 10 ** Math.floor(Math.log10(highest));
  return unit * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((step) => step * unit >= highest) ?? 10);
}

/** @type {(series: Series, x: (time: number) => number, y: (value: number) => number) => Element} */
function trace({ points, style }, x, y) {
  /** @type {Series["points"][]} */
  const runs = [[]];
  for (const point of points) {
    if (point.value === null) runs.push([]);
    else runs.at(-1)?.push(point);
  }
  const isArea = points[0]?.low !== undefined;
  /** @param {Series["points"]} run */
  const outline = (run) => {
    const top = run.map(({ time, value }) => `${x(time)},${y(value ?? 0)}`);
    const bottom = run.map(({ time, low }) => `${x(time)},${y(low ?? 0)}`).reverse();
    // The empty stroke makes a dot of a lone point.
    return isArea ? `M${top.join(" ")} ${bottom.join(" ")}Z` : `M${top.join(" ")}h0`;
  };
  const outlines = runs.filter((run) => run.length > 0).map(outline);
  return h(`path.${isArea ? "area" : "curve"}.${style}`, { d: outlines.join("") });
}

/** The drawing alone. @param {Omit<Chart, "format">} chart */
export function plot({ name, series, from, to, marks = [] }) {
  const top = ceiling(series);
  const x = (/** @type {number} */ time) => Math.round(((time - from) / (to - from)) * SIDE);
  const y = (/** @type {number} */ value) => Math.round(SIDE - (Math.max(value, 0) / top) * SIDE);
  return h(
    "svg",
    { viewBox: `0 0 ${SIDE} ${SIDE}`, preserveAspectRatio: "none", role: "img", "aria-label": name },
    series.map((each) => trace(each, x, y)),
    marks.map(({ time, tone }) => h(`path.mark.${tone}`, { d: `M${x(time)},0V${SIDE}` })),
  );
}

/** Where a key moves the cursor to, as an index into `times`. @type {(key: string, at: number, times: number[]) => number | undefined} */
function indexAfter(key, at, times) {
  const moves = {
    ArrowLeft: at - 1,
    ArrowRight: at + 1,
    PageDown: at - 10,
    PageUp: at + 10,
    Home: 0,
    End: times.length,
  };
  const index = new Map(Object.entries(moves)).get(key);
  return index === undefined ? index : Math.max(0, Math.min(index, times.length - 1));
}

/** With axes, and a legend that reads out the values at a time. The pointer or the arrow keys pick the time. @param {Chart} chart */
export function chart({ name, series, from, to, format, marks = [] }) {
  const cursor = chosen.cursor?.chart === name ? chosen.cursor.time : null;
  /** @param {PointerEvent & {currentTarget: Element}} event */
  const onpointermove = ({ clientX, currentTarget }) => {
    const box = currentTarget.getBoundingClientRect();
    choose({ cursor: { chart: name, time: Math.round(from + ((clientX - box.left) / box.width) * (to - from)) } });
  };
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    const all = new Set(series.flatMap(({ points }) => points.map(({ time }) => time)));
    const times = [...all].sort((a, b) => a - b);
    const index = indexAfter(
      event.key,
      cursor === null ? times.length : times.findLastIndex((time) => time <= cursor),
      times,
    );
    if (index === undefined) return;
    event.preventDefault();
    choose({ cursor: { chart: name, time: times[index] ?? to } });
  };
  const onblur = () => setTimeout(() => chosen.cursor?.chart === name && choose({ cursor: null }));
  // A finger leaves as soon as it is lifted, before the values could be read.
  const onpointerleave = (/** @type {PointerEvent} */ { pointerType }) => pointerType === "mouse" && onblur();
  const readings = series
    .filter(({ label }) => label)
    .map(({ label, style, points }) => {
      const isCovered = cursor !== null && cursor <= (points.at(-1)?.time ?? 0);
      const { value = null, low = 0 } = (isCovered && points.findLast(({ time }) => time <= cursor)) || {};
      return { label, style, text: value !== null && format(value - low) };
    });
  const spoken = dotted(clock(cursor ?? to), ...readings.map(({ label, text }) => text && `${label} ${text}`));
  const reader = {
    role: "slider",
    tabindex: 0,
    "aria-label": `${name}; the arrow keys pick a time`,
    "aria-valuemin": from,
    "aria-valuemax": to,
    "aria-valuenow": cursor ?? to,
    "aria-valuetext": spoken,
  };
  const keys = readings.map(({ label, style, text }) => h(`span.key.${style}`, {}, label, text && h("b", {}, text)));
  /** @type {(selector: string, texts: string[]) => Element} */
  const axis = (selector, texts) => h(selector, { "aria-hidden": "true" }, ...texts.map((text) => h("span", {}, text)));
  const top = ceiling(series);
  const drawn = plot({ name, series, from, to, marks: cursor ? [...marks, { time: cursor, tone: "idle" }] : marks });
  return h(
    "figure.chart",
    {},
    h("figcaption", {}, h("h3", {}, cursor ? clock(cursor) : name), keys),
    axis("div.values", [format(top), format(top / 2), "0"]),
    h("div.plot", { ...reader, onkeydown, onblur, onpointerdown: onpointermove, onpointermove, onpointerleave }, drawn),
    axis("div.times", [from, (from + to) / 2, to].map(clock)),
  );
}
