// A line chart. The lines stretch with the page, so the labels stand outside of the drawing.

import { h } from './dom.js';
import { duration, moment, short } from './format.js';
import { card } from './widgets.js';

const [WIDTH, HEIGHT] = [600, 100];
const SPAN_MIN_MILLIS = 30_000;
/** No line is drawn across a longer time without a sample. */
const GAP_MILLIS = 30_000;

/**
 * The least round number that is not below the value, and whose half is round too.
 * @param {number} value
 */
function ceiling(value) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return ([2, 4, 6, 8].find((step) => step * magnitude >= value) ?? 10) * magnitude;
}

/**
 * @template {{ time: number }} P
 * @param {string} title
 * @param {P[]} points The points, with the oldest first.
 * @param {[name: string, tone: string, value: (point: P) => number][]} series
 */
export function chart(title, points, series) {
  const last = points.at(-1);
  const legend = series.map(([name, tone]) => h(`span.legend.${tone}`, {}, name));
  if (!last || points.length < 2) return card(title, legend, h('p.chart.waiting', {}, 'Taking the first samples…'));

  const span = Math.max(last.time - points[0].time, SPAN_MIN_MILLIS);
  const top = ceiling(Math.max(...points.flatMap((point) => series.map(([, , value]) => value(point)))));
  const x = (/** @type {P} */ point) => WIDTH * (1 - (last.time - point.time) / span);
  const reading = (/** @type {P} */ point) =>
    series.map(([name, , value]) => `${name} ${short(value(point))}`).join(', ');

  /** @type {P[][]} */
  const runs = [];
  points.forEach((point, index) => {
    if (index === 0 || point.time - points[index - 1].time > GAP_MILLIS) runs.push([]);
    runs[runs.length - 1].push(point);
  });
  const lines = series.map(([, tone, value]) => {
    const trace = (/** @type {P[]} */ run) =>
      `M${run.map((it) => `${x(it)},${HEIGHT * (1 - value(it) / top)}`).join('L')}`;
    const areas = runs.map((run) => `${trace(run)}V${HEIGHT}H${x(run[0])}Z`);
    return h(`g.${tone}`, {}, h('path.area', { d: areas.join('') }), h('path.line', { d: runs.map(trace).join('') }));
  });
  const readings = points.slice(1).map((point, index) => {
    const box = { x: x(points[index]), width: x(point) - x(points[index]), height: HEIGHT };
    return h('rect', box, h('title', {}, `${moment(point.time)}\n${reading(point)}`));
  });
  const grid = h('path.grid', { d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0,${y}H${WIDTH}`).join('') });
  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: 'none', role: 'img' };
  return card(
    title,
    legend,
    h(
      'div.chart',
      {},
      h(
        'div.scale',
        {},
        [top, top / 2, 0].map((value) => h('span', {}, short(value))),
      ),
      h('svg', { ...frame, 'aria-label': `${title}: ${reading(last)}` }, grid, lines, readings),
      h('div.times', {}, h('span', {}, `${duration(span)} earlier`), h('span', {}, moment(last.time).slice(-8))),
    ),
  );
}
