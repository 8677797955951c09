// Builds the addresses of the pages.

import { h } from './dom.js';

/**
 * @param {string} section
 * @param {string} [name]
 * @param {Record<string, string | undefined>} [query] Empty values are left out.
 */
export function link(section, name = '', query = {}) {
  const pairs = Object.entries(query).flatMap(([key, value]) => (value ? [[key, value]] : []));
  return `#/${section}${name && `/${encodeURIComponent(name)}`}${pairs.length ? `?${new URLSearchParams(pairs)}` : ''}`;
}

/** @param {string} name */
export const topicLink = (name) => h('a.name', { href: link('topics', name) }, name);

/** @param {string} name */
export const consumerLink = (name) => h('a.name', { href: link('consumers', name) }, name);

/**
 * A message's id, or its offset id if its producer has given it none.
 * @param {{ id: string, offset_id?: string }} message
 */
export const idOf = ({ id, offset_id = '' }) => id || offset_id;

/** @param {{ id: string, offset_id?: string, topic: string }} message */
export function messageLink(message) {
  const id = idOf(message);
  return id ? h('a.id', { href: link('messages', '', { id, topic: message.topic }) }, id) : 'Without an id';
}
