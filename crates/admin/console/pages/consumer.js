// The page of one consumer group, which shows why it is behind.

import { call } from '../api.js';
import { h } from '../dom.js';
import { capital, count, duration, moment, skipCause } from '../format.js';
import { link, topicLink } from '../links.js';
import { openSeek } from '../seek.js';
import { loaded, missing } from '../states.js';
import { Traffic } from '../traffic.js';
import { backlog, badge, button, card, empty, heading, notice, queueName, stats, table } from '../widgets.js';

/** @import { ConsumerGroupDetail } from '../proto.js' */
/** @import { Page } from '../visit.js' */

/** @param {ConsumerGroupDetail['conflicts'][number]} conflict */
function conflictNotice({ topic, sides }) {
  const lines = sides.map(({ filter, client_ids }) =>
    h('li', {}, filter === null ? 'Not subscribed' : h('code', {}, filter), `: ${client_ids.join(', ')}`),
  );
  const fix =
    'Some of its messages may reach none of them. Give all the same subscriptions, or each side its own group.';
  return notice('warn', `The members disagree on ${topic}`, h('p', {}, fix), h('ul', {}, lines));
}

/** @param {ConsumerGroupDetail} detail */
function warnings({ paused, members, lag, conflicts }) {
  const isDeserted = members.length === 0 && !!lag?.ready;
  const notices = [
    paused && notice('warn', 'Paused', h('p', {}, 'Consuming is turned off for this consumer group.')),
    isDeserted &&
      notice(
        'warn',
        'Messages are waiting, and no member is connected',
        h('p', {}, 'Start a consumer, or seek to the end to skip them.'),
      ),
    ...conflicts.map(conflictNotice),
  ];
  return notices.some(Boolean) && h('div.stack', {}, notices);
}

/** @param {ConsumerGroupDetail['members']} members */
const memberTable = (members) =>
  table(
    members,
    [
      ['Client', ({ id, detached }) => [h('span.name', {}, id), ' ', detached && badge('warn', 'detached')]],
      ['Address', (member) => member.address],
      ['Language', (member) => member.language],
      ['Mode', ({ mode, broadcasting }) => (broadcasting ? `${mode}, broadcasting` : mode)],
      [
        'Subscriptions',
        ({ subscriptions }) =>
          Object.entries(subscriptions).map(([topic, filter]) =>
            h('div', {}, topicLink(topic), ' ', filter !== '*' && h('code.chip', {}, filter)),
          ),
      ],
    ],
    empty('No member is connected'),
  );

/** @param {ConsumerGroupDetail['queues']} queues */
const queueTable = (queues) =>
  // Queues that are over a minute behind come first. Sorting by lag would never let the rows hold still.
  table(
    queues.toSorted((a, b) => Number(isOld(b)) - Number(isOld(a))),
    [
      ['Topic', (queue) => topicLink(queue.topic)],
      ['Queue', queueName],
      ['Offset', (queue) => count(queue.offset), 'figure'],
      ['End', (queue) => count(queue.end), 'figure'],
      ['Waiting', (queue) => backlog(queue.lag?.ready), 'figure'],
      ['In flight', (queue) => backlog(queue.lag?.in_flight), 'figure'],
      ['Oldest', (queue) => duration(queue.lag?.age_millis), 'figure'],
      ['Owner', (queue) => h('span.name', {}, queue.owner ?? '–')],
    ],
    empty('It has not read from any queue yet'),
  );

/** @param {ConsumerGroupDetail['skips']} skips */
const skipTable = (skips) =>
  table(skips, [
    ['Topic', (skip) => topicLink(skip.topic)],
    ['Queue', queueName],
    ['Offsets', ({ start, end }) => `${count(start)} to ${count(end - 1)}`],
    ['Messages', (skip) => count(skip.count), 'figure'],
    ['Cause', (skip) => capital(skipCause(skip.cause))],
    ['Time', (skip) => moment(skip.time_millis)],
  ]);

/** @param {ConsumerGroupDetail['queues'][number]} queue */
const isOld = ({ lag }) => (lag?.age_millis ?? 0) > 60_000;

/**
 * @param {ConsumerGroupDetail['queues']} queues
 * @param {number} time
 */
const readings = (queues, time) =>
  queues.map(({ topic, group, queue, offset, end, lag }) => ({
    // A queue's first offset is not consumption, so from then on the queue counts as a new source.
    source: [topic, group, queue, offset === null].join(' '),
    time,
    produced: end,
    consumed: offset ?? 0,
    lag: lag ? lag.ready + lag.in_flight : 0,
  }));

/** @type {Page} */
export function consumerPage(visit) {
  const { name } = visit;
  const traffic = new Traffic();
  const feed = visit.poll(2, async (signal) => {
    const detail = await call('Consumers/DescribeConsumerGroup', { name }, signal);
    traffic.add(readings(detail.queues, Date.now()));
    return detail;
  });
  const seek = () => feed.data && openSeek(feed.data, () => feed.refresh());
  return () => [
    heading(
      name,
      h('a', { href: link('consumers') }, '‹ All consumer groups'),
      button('Seek…', seek, { disabled: !feed.data?.queues.length }),
    ),
    loaded(feed, (detail) => [
      missing(detail),
      warnings(detail),
      stats([
        ['Waiting', count(detail.lag?.ready)],
        ['In flight', count(detail.lag?.in_flight)],
        ['Oldest', duration(detail.lag?.age_millis)],
        ['Members', count(detail.members.length)],
        ['Dead letters', count(detail.dead_letters), link('dead-letters', name)],
      ]),
      detail.queues.length > 0 && traffic.charts(),
      card('Queues', '', queueTable(detail.queues)),
      detail.skips.length > 0 && card('Skipped', '', skipTable(detail.skips)),
      card('Members', '', memberTable(detail.members)),
    ]),
  ];
}
