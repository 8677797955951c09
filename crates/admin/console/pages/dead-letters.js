// The page of the messages that consumer groups have given up on.

import { call } from '../api.js';
import { excerpt } from '../body.js';
import { h } from '../dom.js';
import { count, plural } from '../format.js';
import { consumerLink, idOf, link, messageLink, topicLink } from '../links.js';
import { PAGE_LEN, nameList } from '../names.js';
import { openRedrive } from '../redrive.js';
import { loaded, missing } from '../states.js';
import { backlog, button, card, empty, heading, table, when } from '../widgets.js';

/** @import { Cursor, DeadLetters, Input, ListRequest, Stored } from '../proto.js' */
/** @import { Page } from '../visit.js' */
/** @typedef {{ cursors: Cursor[], passed: number }} Start */

const [SCAN_LEN, SCANS_MAX] = [1000, 10];

/**
 * The API lists consumer groups by name alone, so this reads on until it has a page's worth.
 * @param {Input<ListRequest>} request
 * @param {AbortSignal} signal
 */
async function groupsWithDeadLetters(request, signal) {
  const rows = [];
  for (let scans = 1, { after } = request; ; scans += 1) {
    const page = await call('Consumers/ListConsumerGroups', { ...request, after, limit: SCAN_LEN }, signal);
    rows.push(...page.consumer_groups.filter((group) => group.dead_letters > 0));
    if (rows.length > PAGE_LEN) return { ...page, rows: rows.slice(0, PAGE_LEN), next: rows[PAGE_LEN - 1].name };
    if (page.next === null || scans === SCANS_MAX) return { ...page, rows };
    after = page.next;
  }
}

/** @type {Page} */
export function groupsWithDeadLettersPage(visit) {
  const list = nameList(visit, {
    noun: 'consumer groups with dead letters',
    load: groupsWithDeadLetters,
    columns: [
      ['Consumer group', ({ name }) => h('a.name', { href: link('dead-letters', name) }, name)],
      ['Members', (group) => count(group.members), 'figure'],
      ['Dead letters', (group) => backlog(group.dead_letters), 'figure'],
    ],
    none: empty('No dead letters', 'A message comes here when a consumer group has used up its retries.'),
  });
  return () => [heading('Dead letters', 'The consumer groups that have given up on messages'), ...list()];
}

/** @type {Page} */
export function deadLettersPage(visit) {
  const { name } = visit;
  /** @type {Start[]} Of the pages after the first, up to the one that is shown. */
  let starts = [];
  /** @type {Set<string>} */
  const ticked = new Set();
  const feed = visit.poll(5, (signal) => {
    return call(
      'Messages/ListDeadLetters',
      { consumer_group: name, cursors: starts.at(-1)?.cursors ?? [], limit: PAGE_LEN },
      signal,
    );
  });

  /** @param {Start[]} pages */
  function turn(pages) {
    starts = pages;
    ticked.clear();
    feed.data = undefined;
    feed.refresh();
    visit.redraw();
  }

  /**
   * @param {string} label
   * @param {Stored[]} messages
   */
  function tick(label, messages) {
    const checked = messages.map(idOf).every((id) => ticked.has(id));
    const onchange = () => {
      messages.map(idOf).forEach((id) => (checked ? ticked.delete(id) : ticked.add(id)));
      visit.redraw();
    };
    return h('input', { type: 'checkbox', 'aria-label': label, checked, onchange });
  }

  /** @param {string[] | number} which */
  const redrive = (which) => () => openRedrive(name, which, () => turn([]));

  /** @param {DeadLetters} page */
  function letters({ messages, cursors, total, ...answer }) {
    const ids = [...new Set(messages.map(idOf))].filter((id) => ticked.has(id));
    const actions = total > 0 && [
      button('Redrive selected…', redrive(ids), { disabled: ids.length === 0 }),
      button('Redrive all…', redrive(total), { class: 'primary' }),
    ];
    const passed = (starts.at(-1)?.passed ?? 0) + messages.length;
    return [
      missing(answer),
      card(
        plural(total, 'dead letter'),
        actions,
        table(
          messages,
          [
            [
              tick('Select all on this page', messages),
              (message) => tick(`Select ${idOf(message)}`, [message]),
              'narrow',
            ],
            ['Id', messageLink],
            ['Topic', (message) => topicLink(message.topic)],
            ['Died', (message) => when(message.stored_millis)],
            ['Attempts', (message) => count(message.failures), 'figure'],
            ['Keys', (message) => message.keys.join(' ') || '–', 'clipped'],
            ['Body', excerpt, 'clipped'],
          ],
          total > 0 ? empty('No more on this page') : empty('No dead letters', 'Nothing is waiting to be redriven.'),
        ),
      ),
      h(
        'div.actions',
        {},
        starts.length > 0 && button('Older', () => turn(starts.slice(0, -1))),
        messages.length > 0 && passed < total && button('Newer', () => turn([...starts, { cursors, passed }])),
      ),
    ];
  }

  return () => [
    heading('Dead letters', ['Of consumer group ', consumerLink(name), ', the oldest first']),
    loaded(feed, letters),
  ];
}
