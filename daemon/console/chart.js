// Areas and stacked bars over time, in SVG. The pointer or the arrow keys read off one step.

import { fill, h, svg } from "./dom.js";
import { sum } from "./format.js";

const MARGIN = { top: 8, right: 6, bottom: 20, left: 46 };
const TICK_SECONDS = [10, 30, 60, 120, 300, 900, 1800, 3600, 10800, 21600];

// The smallest of 1, 2, 2.5 and 5 times a power of ten of which four reach `peak`.
function gridStep(peak) {
  const least = (peak || 1) / 4;
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 2.5, 5, 10].find((factor) => factor * power >= least);
}

// Areas all stand on zero, so that a small one can be read. Bars stand on each other.
function layersOf({ series, bars: stacked }) {
  let floor = series[0].values.map(() => 0);
  return series.map(({ tone, values }) => {
    const low = floor;
    const high = low.map((base, at) => base + Math.max(0, values[at] ?? 0));
    if (stacked) floor = high;
    return { tone, low, high };
  });
}

// Steps that are null have no data, and come only at the start.
function area({ tone, low, high }, first, x, y) {
  if (high.every((top, at) => top === low[at])) return null;
  const points = (values) => values.map((value, at) => `${x(at + 0.5).toFixed(1)},${y(value).toFixed(1)}`).slice(first);
  return [
    svg("polygon", { class: `${tone} pale`, points: [...points(high), ...points(low).reverse()].join(" ") }),
    svg("polyline", { class: `${tone} line`, points: points(high).join(" ") }),
  ];
}

function bars({ tone, low, high }, first, x, y) {
  const width = (x(1) - x(0)) * 0.76;
  return high.map((top, at) => top > low[at] &&
    svg("rect", { class: tone, x: x(at + 0.5) - width / 2, width, y: y(top), height: y(low[at]) - y(top) }));
}

// Places, in steps, for about `most` labels: under whole bars, or at round times of the local clock.
function tickPlaces(data, length, most) {
  if (data.bars) {
    const every = Math.ceil(length / most);
    return [...Array(length).keys()].filter((at) => (length - 1 - at) % every === 0).map((at) => at + 0.5);
  }
  const every = TICK_SECONDS.find((seconds) => seconds * most >= length * data.step) ?? 43200;
  const local = data.start - new Date().getTimezoneOffset() * 60;
  const places = [];
  for (let at = (every - (local % every)) / data.step; at < length * 0.98; at += every / data.step) places.push(at);
  return places;
}

function plot(data, width, height, cursor) {
  const layers = layersOf(data);
  const { length } = layers[0].high;
  const peak = Math.max(...layers.flatMap(({ high }) => high));
  const step = gridStep(peak);
  const lines = Math.max(1, Math.ceil(peak / step));
  const x = (at) => MARGIN.left + ((width - MARGIN.left - MARGIN.right) * at) / length;
  const y = (value) => MARGIN.top + (height - MARGIN.top - MARGIN.bottom) * (1 - value / (step * lines));
  const gridLine = (_, at) => [
    svg("line", { class: "grid", x1: x(0), x2: x(length), y1: y(at * step), y2: y(at * step) }),
    svg("text", { x: x(0) - 8, y: y(at * step) + 4, "text-anchor": "end" }, data.axis(at * step)),
  ];
  const timeAt = (at) => Math.round(data.start + (data.bars ? at - 0.5 : at) * data.step);
  const tick = (at) => svg("text", { x: x(at), y: height - 4, "text-anchor": "middle" }, data.time(timeAt(at)));
  const first = Math.max(0, data.series[0].values.findIndex((value) => value != null));
  return svg("svg", { width, height, "aria-hidden": "true" },
    svg("g", null, Array.from({ length: lines + 1 }, gridLine)),
    svg("g", null, tickPlaces(data, length, width / 90).map(tick)),
    svg("g", null, layers.map((layer) => (data.bars ? bars : area)(layer, first, x, y))),
    cursor != null && svg("line", { class: "cursor", x1: x(cursor + 0.5), x2: x(cursor + 0.5), y1: MARGIN.top, y2: y(0) }));
}

function legend(data, cursor) {
  const entry = ({ tone, label, values }) => h("span", null, h("i", { class: `swatch ${tone}` }), label,
    cursor != null && h("b", null, values[cursor] == null ? "–" : data.value(values[cursor])));
  return [data.series.map(entry), cursor != null && h("span.when", null, data.time(data.start + cursor * data.step))];
}

// `show` takes {start, step, bars, series: [{label, tone, values}]}, and the formats `axis`, `value`
// and `time`.
export function chart(label, height) {
  const canvas = h("div.canvas", { tabindex: 0, role: "img", "aria-label": `${label}. Arrow keys read off values.` });
  const key = h("div.legend");
  let data = null;
  let cursor = null;
  const length = () => data?.series[0].values.length ?? 0;
  const draw = () => {
    if (!length() || !canvas.clientWidth) return;
    fill(canvas, plot(data, canvas.clientWidth, height, cursor));
    fill(key, legend(data, cursor));
  };
  const point = (at) => {
    cursor = at == null ? null : Math.min(length() - 1, Math.max(0, Math.floor(at)));
    draw();
  };
  canvas.onpointermove = ({ clientX }) => {
    const box = canvas.getBoundingClientRect();
    point((length() * (clientX - box.left - MARGIN.left)) / (box.width - MARGIN.left - MARGIN.right));
  };
  canvas.onpointerleave = canvas.onblur = () => point(null);
  canvas.onkeydown = (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (move) point((cursor ?? length()) + move);
  };
  new ResizeObserver(draw).observe(canvas);
  const show = (fresh) => {
    data = fresh;
    point(cursor);
  };
  return { node: h("div.chart", null, canvas, key), show };
}

export function sparkline(values, tone) {
  const size = Math.ceil(values.length / 40);
  const means = [];
  for (let at = 0; at < values.length; at += size) {
    const part = values.slice(at, at + size);
    means.push(sum(part) / part.length);
  }
  const peak = Math.max(...means) || 1;
  const points = means.map((mean, at) => `${(at * 80) / Math.max(1, means.length - 1)},${15 - (14 * mean) / peak}`);
  return svg("svg", { class: "spark", width: 80, height: 16, "aria-hidden": "true" },
    svg("polyline", { class: `${tone} line`, points: points.join(" ") }));
}
