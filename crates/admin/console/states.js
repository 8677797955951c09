// The notices that an answer is still loading, has failed, is out of date or is incomplete.

import { h } from './dom.js';
import { capital } from './format.js';
import { button, notice, prose } from './widgets.js';

/** @import { Failure } from './api.js' */
/** @import { View } from './dom.js' */
/** @import { Feed } from './feed.js' */
/** @import { Missing } from './proto.js' */
/** @import { Visit } from './visit.js' */

/** @type {Record<number, string>} */
const TITLES = { 0: 'No answer', 401: 'Not signed in', 403: 'Not allowed', 404: 'Not found' };

/**
 * @param {Failure} failure
 * @param {View[]} more
 */
export function failed(failure, ...more) {
  const title = TITLES[failure.status] ?? (failure.isRefusal ? 'Refused' : 'Unavailable');
  return notice(failure.isRefusal ? 'bad' : 'warn', title, h('p', {}, prose(failure.status === 0 ? failure.message : capital(failure.message))), more);
}

/**
 * Shows one notice for all feeds of the page, since an outage hits them all alike.
 * @param {Visit} visit
 */
export function trouble(visit) {
  const failure = visit.feeds.find((feed) => feed.failure)?.failure;
  if (!failure) return null;
  if (failure.isRefusal)
    return failed(
      failure,
      button('Try again', () => visit.refresh()),
    );
  const isStale = visit.feeds.some((feed) => feed.failure && feed.data);
  return failed(failure, h('p.muted', {}, isStale && 'What is dimmed is out of date. ', 'This page keeps trying.'));
}

/** @param {{ missing: Missing[] }} answer */
export function missing(answer) {
  const causes = answer.missing.map(({ group, cause }) => h('p', {}, h('b', {}, group), ': ', prose(cause)));
  return causes.length > 0 && notice('warn', 'This is incomplete', causes);
}

/**
 * @template T
 * @param {Feed<T>} feed
 * @param {(data: T) => View[]} draw
 */
export function loaded({ data, failure }, draw) {
  if (data !== undefined) return h(failure ? 'div.stack.stale' : 'div.stack', {}, draw(data));
  return !failure && h('p.loading', {}, 'Loading…');
}
