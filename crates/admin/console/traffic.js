// Turns counters into rates, and draws their charts.

import { chart } from './chart.js';
import { h } from './dom.js';
import { sum } from './format.js';

/** @typedef {{ time: number, produced: number, consumed: number, lag: number }} Point */
/** @typedef {Point & { source: string }} Reading The counters of one broker group, or of one queue. */

const HISTORY_MILLIS = 5 * 60_000;

export class Traffic {
  /** @type {Point[]} With rates for the counters. */
  points = [];
  /** @type {Map<string, Reading>} */
  #before = new Map();

  /**
   * Each source is compared with itself, so one that comes or goes makes no spike.
   * @param {Reading[]} readings
   */
  add(readings) {
    const time = Date.now();
    this.points = this.points.filter((point) => point.time > time - HISTORY_MILLIS);
    if (this.#before.size > 0 && readings.length > 0) {
      this.points.push({
        time,
        produced: sum(readings, (reading) => this.#rate(reading, 'produced')),
        consumed: sum(readings, (reading) => this.#rate(reading, 'consumed')),
        lag: sum(readings, (reading) => reading.lag),
      });
    }
    this.#before = new Map(readings.map((reading) => [reading.source, reading]));
  }

  /**
   * @param {Reading} reading
   * @param {'produced' | 'consumed'} counter
   */
  #rate(reading, counter) {
    const old = this.#before.get(reading.source);
    if (!old || reading.time <= old.time) return 0;
    // A deletion or a seek lowers a counter.
    return (Math.max(reading[counter] - old[counter], 0) * 1000) / (reading.time - old.time);
  }

  charts() {
    return h(
      'div.columns',
      {},
      chart('Messages a second', this.points, [
        ['Produced', 'first', (it) => it.produced],
        ['Consumed', 'second', (it) => it.consumed],
      ]),
      chart('Consumer lag', this.points, [['Messages', 'third', (it) => it.lag]]),
    );
  }
}
