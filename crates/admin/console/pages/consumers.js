// The page that lists the consumer groups.

import { call } from '../api.js';
import { h } from '../dom.js';
import { count, duration } from '../format.js';
import { consumerLink, link } from '../links.js';
import { nameList } from '../names.js';
import { backlog, empty, heading } from '../widgets.js';

/** @import { ConsumerGroupSummary } from '../proto.js' */
/** @import { Page } from '../visit.js' */

/** @param {ConsumerGroupSummary} group */
const deadLetters = ({ name, dead_letters }) =>
  dead_letters > 0 ? h('a.badge.bad', { href: link('dead-letters', name) }, count(dead_letters)) : backlog(0);

/** @type {Page} */
export function consumersPage(visit) {
  const list = nameList(visit, {
    noun: 'consumer groups',
    load: (request, signal) =>
      call('Consumers/ListConsumerGroups', request, signal).then((it) => ({ ...it, rows: it.consumer_groups })),
    columns: [
      ['Consumer group', (group) => consumerLink(group.name)],
      ['Members', (group) => count(group.members), 'figure'],
      ['Topics', (group) => count(group.topics), 'figure'],
      ['Waiting', (group) => backlog(group.lag?.ready), 'figure'],
      ['In flight', (group) => backlog(group.lag?.in_flight), 'figure'],
      ['Oldest', (group) => duration(group.lag?.age_millis), 'figure'],
      ['Dead letters', deadLetters, 'figure'],
    ],
    none: empty('No consumer groups yet', 'One appears when its first consumer connects.'),
  });
  return () => [heading('Consumer groups', 'Who reads, and how far behind they are'), ...list()];
}
