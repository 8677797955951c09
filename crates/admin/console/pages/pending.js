// The page of timers and open transactions, which are stored but in no queue yet.

import { call } from '../api.js';
import { fields, h } from '../dom.js';
import { count, moment, relative } from '../format.js';
import { messageLink, topicLink } from '../links.js';
import { loaded, missing } from '../states.js';
import { badge, card, empty, heading, table, when } from '../widgets.js';

/** @import { Page, Visit } from '../visit.js' */

const ROWS_MAX = 100;

/** @param {Visit} visit */
const request = (visit) => ({ topic: visit.query.topic ?? '', limit: ROWS_MAX });

/** @param {Visit} visit */
function topicForm(visit) {
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    visit.narrow({ topic: fields(event).topic.trim() });
  }
  const box = { type: 'search', name: 'topic', value: visit.query.topic, placeholder: 'A topic’s whole name' };
  return h(
    'form.bar',
    { role: 'search', onsubmit },
    h('input', { ...box, 'aria-label': 'Topic' }),
    h('button', {}, 'Filter'),
  );
}

/**
 * @param {number} shown
 * @param {number} total
 */
const extent = (shown, total) =>
  shown < total ? `Showing ${count(shown)} of ${count(total)} in all topics` : `${count(total)} in all`;

/** @type {Page} */
export function timersPage(visit) {
  const feed = visit.poll(3, (signal) => call('Messages/ListTimers', request(visit), signal));
  const form = topicForm(visit);
  return () => [
    heading('Timers', 'Delayed messages and retries, the earliest due first'),
    form,
    loaded(feed, ({ timers, total, ...answer }) => [
      missing(answer),
      card(
        'Pending timers',
        extent(timers.length, total),
        table(
          timers,
          [
            ['Message', messageLink],
            ['Topic', (timer) => topicLink(timer.topic)],
            ['Broker group', (timer) => timer.group],
            ['Due', (timer) => relative(timer.due_millis), 'figure'],
            ['At', (timer) => moment(timer.due_millis), 'figure'],
          ],
          empty('No pending timers', 'A message with a delay waits here until it is due.'),
        ),
      ),
    ]),
  ];
}

/** @type {Page} */
export function transactionsPage(visit) {
  const feed = visit.poll(3, (signal) => call('Messages/ListTransactions', request(visit), signal));
  const form = topicForm(visit);
  return () => [
    heading('Transactions', 'Messages that are neither committed nor rolled back, the oldest first'),
    form,
    loaded(feed, ({ transactions, total, ...answer }) => [
      missing(answer),
      card(
        'Open transactions',
        extent(transactions.length, total),
        table(
          transactions,
          [
            ['Message', messageLink],
            ['Topic', (open) => topicLink(open.topic)],
            ['Producer group', (open) => h('span.name', {}, open.producer_group)],
            [
              'Producers',
              ({ producers }) => (producers > 0 ? count(producers) : badge('warn', 'none to ask')),
              'figure',
            ],
            ['Opened', (open) => when(open.stored_millis), 'figure'],
            ['Checks', (open) => count(open.checks), 'figure'],
            ['Next check', (open) => when(open.next_check_millis), 'figure'],
          ],
          empty('No open transactions', 'A transactional message waits here until its producer decides.'),
        ),
      ),
    ]),
  ];
}
