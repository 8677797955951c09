// Shows one message, and what has become of it in each consumer group.

import { body } from './body.js';
import { h } from './dom.js';
import { capital, count, moment, plural, relative, size, skipCause } from './format.js';
import { consumerLink, link, messageLink, topicLink } from './links.js';
import { badge, card } from './widgets.js';

/** @import { View } from './dom.js' */
/** @import { Stored, Story } from './proto.js' */
/** @import { Tone } from './widgets.js' */

/** @type {Record<string, Tone>} */
const TONES = {
  stored: 'good',
  consumed: 'good',
  parked: 'info',
  'in-flight': 'info',
  uncommitted: 'warn',
  retrying: 'warn',
  skipped: 'warn',
  dead: 'bad',
  abandoned: 'bad',
};

/** @param {string} state */
const toneOf = (state) => TONES[state] ?? 'plain';

/** @param {number} millis */
const time = (millis) => `${moment(millis)} (${relative(millis)})`;

/**
 * @param {Tone} tone
 * @param {View | View[]} what
 * @param {View[]} details
 */
const step = (tone, what, ...details) => h(`li.${tone}`, {}, h('div', {}, what), h('div.muted', {}, details));

/** @param {Story['fates'][number]} fate */
function fateStep({ consumer_group, state, failures, until_millis, cause }) {
  const notes = [
    failures > 0 && plural(failures, 'failed attempt'),
    until_millis !== null && `${state === 'retrying' ? 'next attempt' : 'its lease ends'} ${relative(until_millis)}`,
    state === 'consumed' && 'its offset has passed this message, perhaps by the filter of a consumer that has left',
    cause !== null && `its offset has passed this message unconsumed: ${skipCause(cause)}`,
    state === 'filtered' && 'its filter passes over this message',
  ].filter(Boolean);
  const redrive = state === 'dead' && h('a', { href: link('dead-letters', consumer_group) }, 'Dead letters');
  const what = [consumerLink(consumer_group), ' ', badge(toneOf(state), state.replace('-', ' '))];
  return step(toneOf(state), what, capital(notes.join(', ')), notes.length > 0 && redrive && ' · ', redrive);
}

/**
 * @param {Story} story
 * @param {Stored} message
 */
function steps({ state, due_millis, fates }, message) {
  const place = message.offset === null ? '' : `, queue ${message.queue}, offset ${count(message.offset)}`;
  const isParked = state === 'parked';
  return [
    step('good', `Sent from ${message.born_host}`, time(message.born_millis)),
    step('good', `Stored in ${message.group}${place}`, time(message.stored_millis)),
    due_millis !== null && step(isParked ? 'info' : 'plain', isParked ? 'Parked until' : 'Due', time(due_millis)),
    state === 'uncommitted' &&
      step('warn', 'Waits for its transaction', 'No consumer sees it until its producer commits.'),
    state === 'withdrawn' && step('plain', 'Withdrawn', 'It was recalled or rolled back, so no consumer gets it.'),
    state === 'abandoned' && step('bad', 'Abandoned', 'Its producer never decided, so no consumer gets it.'),
    state === 'stored' && fates.length === 0 && step('plain', 'No consumer group reads this topic'),
    ...fates.map(fateStep),
  ];
}

/** @param {[string, View | View[]][]} pairs */
const facts = (pairs) =>
  h(
    'dl',
    {},
    pairs.flatMap(([name, value]) => [h('dt', {}, name), h('dd', {}, value)]),
  );

/** @param {Story} story */
export function storyCard(story) {
  const { message, state } = story;
  if (!message) return null;
  const properties = Object.entries(message.properties);
  const keys = message.keys.map((key) =>
    h('a.chip', { href: link('messages', '', { key, topic: message.topic }) }, key),
  );
  return card(
    messageLink(message),
    badge(toneOf(state), state),
    h(
      'div.story',
      {},
      h('div', {}, h('h3', {}, 'Story'), h('ol.steps', {}, steps(story, message))),
      h(
        'div',
        {},
        h('h3', {}, 'Message'),
        facts([
          ['Topic', topicLink(message.topic)],
          ['Tag', message.tag ?? '–'],
          ['Keys', keys.length > 0 ? keys : '–'],
          ['Offset id', h('code', {}, message.offset_id || '–')],
        ]),
        properties.length > 0 && h('h3', {}, 'Properties'),
        properties.length > 0 && facts(properties),
        h('h3', {}, `Body, ${size(message.body_len)}`),
        body(message),
      ),
    ),
  );
}
