// The page that finds a message by its id or its key.

import { call } from '../api.js';
import { fields, h } from '../dom.js';
import { plural } from '../format.js';
import { link } from '../links.js';
import { loaded, missing } from '../states.js';
import { storyCard } from '../story.js';
import { empty, field, heading } from '../widgets.js';

/** @import { Feed } from '../feed.js' */
/** @import { Page } from '../visit.js' */

const STORIES_MAX = 32;

/**
 * A link says whether it has an id or a key. What is typed, as `q`, may be either.
 * @param {Record<string, string>} query
 * @param {AbortSignal} signal
 */
async function find({ id, key, q, topic = '' }, signal) {
  const request = { topic, limit: STORIES_MAX };
  const byId = key ? undefined : await call('Messages/FindMessages', { ...request, id: id || q }, signal);
  if (byId && (id || byId.stories.length > 0)) return byId;
  return call('Messages/FindMessages', { ...request, key: key || q }, signal);
}

/** @type {Page} */
export function messagesPage(visit) {
  const { id, key, q, topic = '' } = visit.query;
  const text = id || key || q;
  /** @type {Feed<Awaited<ReturnType<typeof find>>> | false} */
  const feed =
    !!text &&
    visit.poll(5, async (signal) => {
      const answer = await find(visit.query, signal);
      // A search that finds nothing is the most costly kind, so it is not repeated by itself.
      if (feed) feed.isSettled = answer.stories.length === 0;
      return answer;
    });

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    const form = fields(event);
    const hash = link('messages', '', { q: form.q.trim(), topic: form.topic.trim() });
    if (hash === location.hash) visit.refresh();
    else location.hash = hash;
  }

  const box = { type: 'search', name: 'q', value: text, required: true, spellcheck: 'false' };
  const form = h(
    'form.bar',
    { role: 'search', onsubmit },
    field('Key or id', h('input', { ...box, autofocus: !text })),
    field('Topic', h('input', { name: 'topic', value: topic, placeholder: 'Any', spellcheck: 'false' })),
    h('button.primary', {}, 'Find'),
  );
  const hint = empty(
    'Look up a message',
    'By a key that its producer set, or by either of the ids that the send returned.',
  );
  const nothing = empty(
    'No message found',
    `None${topic && ` in ${topic}`} has the key or id “${text}”. It may have expired.`,
  );

  return () => [
    heading('Messages', 'Where a message is, and what each consumer group has done with it'),
    form,
    !feed
      ? h('section.card', {}, hint)
      : loaded(feed, ({ stories, ...answer }) => [
          missing(answer),
          stories.length === 0 && h('section.card', {}, nothing),
          stories.length > 1 &&
            h(
              'p.muted',
              {},
              plural(stories.length, 'message'),
              stories.length === STORIES_MAX && '; there may be more',
            ),
          ...stories.map(storyCard),
        ]),
  ];
}
