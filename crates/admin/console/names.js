// A list that the server filters and pages by name, so that its length does not matter.

import { fields, h } from './dom.js';
import { link } from './links.js';
import { loaded, missing } from './states.js';
import { empty, table } from './widgets.js';

/** @import { View } from './dom.js' */
/** @import { Input, ListRequest, Missing } from './proto.js' */
/**
 * @template T
 * @typedef {{ rows: T[], next: string | null, missing: Missing[] }} Listing
 */
/** @import { Visit } from './visit.js' */
/** @import { Column } from './widgets.js' */

export const PAGE_LEN = 50;
const TYPING_MILLIS = 200;

/**
 * @template T
 * @param {Visit} visit
 * @param {object} list
 * @param {string} list.noun What is listed, in the plural.
 * @param {(request: Input<ListRequest>, signal: AbortSignal) => Promise<Listing<T>>} list.load
 * @param {Column<T>[]} list.columns
 * @param {View} list.none What is shown if there is nothing at all.
 * @returns {() => View[]}
 */
export function nameList(visit, { noun, load, columns, none }) {
  const feed = visit.poll(5, async (signal) => {
    const { q = '', after = '', internal } = visit.query;
    return { q, after, ...(await load({ containing: q, after, limit: PAGE_LEN, with_internal: !!internal }, signal)) };
  });
  let typing = 0;
  let wantsInternal = !!visit.query.internal;

  /** @param {Event} event */
  function filter(event) {
    event.preventDefault();
    const [form, query] = [/** @type {Node} */ (event.currentTarget), fields(event)];
    wantsInternal = !!query.internal;
    clearTimeout(typing);
    typing = setTimeout(() => form.isConnected && visit.narrow({ ...query, q: query.q.trim() }), TYPING_MILLIS);
  }

  /**
   * @param {string} text
   * @param {string} after
   */
  const turn = (text, after) => h('a.button', { href: link(visit.section, '', { ...visit.query, after }) }, text);
  const box = { type: 'search', name: 'q', value: visit.query.q, autocomplete: 'off', placeholder: 'Filter by name' };

  return () => [
    h(
      'form.bar',
      { role: 'search', oninput: filter, onsubmit: filter },
      h('input', { ...box, 'aria-label': `Filter ${noun} by name` }),
      h(
        'label.check',
        {},
        h('input', { type: 'checkbox', name: 'internal', checked: wantsInternal }),
        'Show internal names',
      ),
    ),
    loaded(feed, ({ q, after, rows, next, ...answer }) => {
      const nothing = q || after || next ? empty(`No ${noun} here`, q && `No name contains “${q}”.`) : none;
      return [
        missing(answer),
        h('section.card', {}, table(rows, columns, nothing)),
        !!(after || next) && h('div.actions', {}, !!after && turn('First page', ''), !!next && turn('Next page', next)),
      ];
    }),
  ];
}
