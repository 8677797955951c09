// What a page has while it is open: its address and its feeds.

import { Feed } from './feed.js';
import { link } from './links.js';

/** @import { View } from './dom.js' */
/** @typedef {(visit: Visit) => () => View[]} Page Starts its feeds, and returns what draws it. */

export class Visit {
  /** @type {Feed<unknown>[]} */
  feeds = [];

  /**
   * @param {string} hash The address's fragment, as `link` writes it.
   * @param {() => void} redraw
   */
  constructor(hash, redraw) {
    const [, section = '', name = '', query = ''] = /^#\/([^/?]*)\/?([^?]*)\??(.*)/.exec(hash) ?? [];
    this.section = section;
    // Unlike `decodeURIComponent`, this takes a stray percent sign.
    this.name = new URLSearchParams(`name=${name}`).get('name') ?? '';
    this.query = Object.fromEntries(new URLSearchParams(query));
    this.redraw = redraw;
  }

  /**
   * @template T
   * @param {number} seconds
   * @param {(signal: AbortSignal) => Promise<T>} load
   */
  poll(seconds, load) {
    const feed = new Feed(load, seconds * 1000, this.redraw);
    this.feeds.push(feed);
    return feed;
  }

  /**
   * Changes the query and asks again, without leaving the page.
   * @param {Record<string, string>} query
   */
  narrow(query) {
    this.query = query;
    history.replaceState(null, '', link(this.section, this.name, query));
    this.refresh();
  }

  refresh() {
    this.feeds.forEach((feed) => feed.refresh());
  }

  close() {
    this.feeds.forEach((feed) => feed.close());
  }
}
