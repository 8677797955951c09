// The page that lists the topics.

import { call } from '../api.js';
import { h } from '../dom.js';
import { count } from '../format.js';
import { topicLink } from '../links.js';
import { nameList } from '../names.js';
import { empty, heading } from '../widgets.js';

/** @import { Page } from '../visit.js' */

/** @type {Page} */
export function topicsPage(visit) {
  const list = nameList(visit, {
    noun: 'topics',
    load: (request, signal) => call('Topics/ListTopics', request, signal).then((it) => ({ ...it, rows: it.topics })),
    columns: [
      ['Topic', (topic) => topicLink(topic.name)],
      ['Type', (topic) => topic.message_type],
      ['Queues', (topic) => count(topic.queues), 'figure'],
      ['Retained', (topic) => count(topic.retained), 'figure'],
      ['Ever produced', (topic) => count(topic.produced), 'figure'],
    ],
    none: empty('No topics yet', 'Create one with ', h('code', {}, 'ferrymq topic create orders --queues 8')),
  });
  return () => [heading('Topics', 'What each holds, summed over the broker groups'), ...list()];
}
