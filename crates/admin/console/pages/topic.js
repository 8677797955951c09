// The page of one topic: its queues, its readers and its latest messages.

import { Failure, call } from '../api.js';
import { excerpt } from '../body.js';
import { h } from '../dom.js';
import { count, duration, plural, sum } from '../format.js';
import { consumerLink, link, messageLink } from '../links.js';
import { failed, loaded, missing } from '../states.js';
import { backlog, badge, button, card, empty, heading, queueName, stats, table, when } from '../widgets.js';

/** @import { View } from '../dom.js' */
/** @import { Stored, TopicDetail } from '../proto.js' */
/** @import { Page } from '../visit.js' */

const LATEST_LEN = 24;

/** @param {TopicDetail['parts'][number]} part */
function partCard({ group, settings, queues }) {
  const marks = [
    settings?.readable === false && badge('warn', 'not readable'),
    settings?.writable === false && badge('warn', 'not writable'),
    !!settings?.dedup_window_millis && badge('plain', `deduplicates for ${duration(settings.dedup_window_millis)}`),
    settings?.message_type && badge('plain', settings.message_type),
  ];
  return card(
    `Queues in ${group}`,
    marks,
    table(queues, [
      ['Queue', ({ queue }) => queueName({ group, queue })],
      ['Start', ({ start }) => count(start), 'figure'],
      ['End', ({ end }) => count(end), 'figure'],
      ['Retained', ({ start, end }) => count(end - start), 'figure'],
      ['Last message', (queue) => when(queue.last_stored_millis), 'figure'],
    ]),
  );
}

/** @param {Stored[]} messages */
const messageTable = (messages) =>
  table(
    messages,
    [
      ['Id', messageLink],
      ['Stored', (message) => when(message.stored_millis)],
      ['Tag', (message) => message.tag ?? '–', 'clipped'],
      ['Keys', (message) => message.keys.join(' ') || '–', 'clipped'],
      ['Body', excerpt, 'clipped'],
    ],
    empty('No messages', 'The topic holds none now.'),
  );

/** @type {Page} */
export function topicPage(visit) {
  const topic = visit.name;
  const feed = visit.poll(3, (signal) => call('Topics/DescribeTopic', { name: topic }, signal));
  /** @type {(() => View[]) | undefined} They are read only when asked for, since bodies may be large. */
  let latest;
  let isReading = false;

  /** @param {number} queues */
  async function read(queues) {
    if (isReading) return;
    isReading = true;
    visit.redraw();
    const each = Math.ceil(LATEST_LEN / Math.max(queues, 1));
    try {
      const page = await call('Messages/Browse', {
        topic,
        from: { before_end: each },
        limit: Math.min(each * queues, 1024),
      });
      latest = () => [
        missing(page),
        messageTable(page.messages.toReversed()),
        h('p.foot', {}, `Up to ${plural(each, 'message')} from the end of each queue.`),
      ];
    } catch (error) {
      latest = () => [failed(Failure.from(error))];
    }
    isReading = false;
    visit.redraw();
  }

  return () => [
    heading(
      topic,
      h('a', { href: link('topics') }, '‹ All topics'),
      h('a.button', { href: link('messages', '', { topic }) }, 'Find a message'),
    ),
    loaded(feed, ({ parts, readers, ...answer }) => {
      const queues = parts.flatMap((part) => part.queues);
      const label = isReading ? 'Reading…' : latest ? 'Read again' : 'Show';
      return [
        missing(answer),
        stats([
          ['Queues', count(queues.length)],
          ['Retained', count(sum(queues, ({ start, end }) => end - start))],
          ['Ever produced', count(sum(queues, ({ end }) => end))],
          ['Consumer groups', count(readers.length)],
        ]),
        card(
          'Consumer groups',
          '',
          table(
            readers,
            [
              ['Name', (reader) => consumerLink(reader.consumer_group)],
              ['Lag', (reader) => backlog(reader.lag), 'figure'],
            ],
            empty('No consumer group reads this topic'),
          ),
        ),
        card(
          'Latest messages',
          button(label, () => read(queues.length)),
          latest?.(),
        ),
        ...parts.map(partCard),
      ];
    }),
  ];
}
