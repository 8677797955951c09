// The widgets that the pages are made of.

import { h } from './dom.js';
import { count, moment, relative } from './format.js';

/** @import { Props, View } from './dom.js' */
/** @typedef {'good' | 'warn' | 'bad' | 'info' | 'plain'} Tone */
/**
 * @template T
 * @typedef {[title: View, cell: (row: T) => View | View[], kind?: 'figure' | 'narrow' | 'clipped']} Column
 */

const ROWS_MAX = 500;

/**
 * @param {View | View[]} title
 * @param {View | View[]} subtitle
 * @param {View[]} actions
 */
export const heading = (title, subtitle, ...actions) =>
  h('header', {}, h('div', {}, h('h1', {}, title), h('p.muted', {}, subtitle)), h('div.actions', {}, actions));

/**
 * @param {View | View[]} title
 * @param {View | View[]} beside
 * @param {(View | View[])[]} content
 */
export const card = (title, beside, ...content) =>
  h('section.card', {}, h('div.card-head', {}, h('h2', {}, title), h('div.actions.muted', {}, beside)), ...content);

/**
 * @param {Tone} tone
 * @param {string} text
 */
export const badge = (tone, text) => h(`span.badge.${tone}`, {}, text);

/**
 * @param {Tone} tone
 * @param {View | View[]} title
 * @param {(View | View[])[]} details
 */
export const notice = (tone, title, ...details) =>
  h(`div.notice.${tone}`, { role: tone === 'bad' ? 'alert' : 'status' }, h('strong', {}, title), ...details);

/**
 * @param {string} title
 * @param {(View | View[])[]} hint
 */
export const empty = (title, ...hint) => h('div.empty', {}, h('strong', {}, title), h('p', {}, ...hint));

/**
 * @param {string} text
 * @param {() => void} onclick
 * @param {Props} [props]
 */
export const button = (text, onclick, props) => h('button', { type: 'button', onclick, ...props }, text);

/**
 * @param {string} label
 * @param {View} control
 */
export const field = (label, control) => h('label.field', {}, h('span', {}, label), control);

/** @param {[label: string, value: string, href?: string][]} figures */
export function stats(figures) {
  const tiles = figures.map(([label, value, href]) =>
    h(href ? 'a.stat' : 'div.stat', { href }, h('span', {}, label), h('b', {}, value)),
  );
  return h('div.stats', {}, tiles);
}

/** @param {number | null} millis */
export const when = (millis) => (millis === null ? '–' : h('time', { title: moment(millis) }, relative(millis)));

/** @param {{ group: string, queue: number }} place */
export const queueName = ({ group, queue }) => h('span.queue', {}, h('span.muted', {}, `${group} / `), String(queue));

/**
 * A figure that stands out unless it is zero.
 * @param {number | null | undefined} value
 */
export const backlog = (value) => h(value ? 'b' : 'span.muted', {}, count(value));

/**
 * Shows a text from the server, in which commands stand between backticks.
 * @param {string} text
 */
export const prose = (text) => text.split('`').map((piece, index) => (index % 2 ? h('code', {}, piece) : piece));

/**
 * @template T
 * @param {T[]} rows
 * @param {(Column<T> | false)[]} columns
 * @param {View} [otherwise] What is shown if there is no row.
 */
export function table(rows, columns, otherwise) {
  if (rows.length === 0) return otherwise;
  const shown = columns.filter((column) => column !== false);
  const titles = shown.map(([title, , kind]) => h('th', { scope: 'col', class: kind }, title));
  // On a narrow screen each cell shows its column's title itself.
  const lines = rows.slice(0, ROWS_MAX).map((row) => {
    return h(
      'tr',
      {},
      shown.map(([title, cell, kind]) =>
        h('td', { class: kind, 'data-title': typeof title === 'string' && title }, cell(row)),
      ),
    );
  });
  return h(
    'div.table',
    {},
    h('table', {}, h('thead', {}, h('tr', {}, titles)), h('tbody', {}, lines)),
    rows.length > ROWS_MAX &&
      h('p.foot', {}, `The first ${ROWS_MAX} of ${count(rows.length)}. The command line lists all.`),
  );
}
