// Keeps an answer fresh, with one request at a time.

import { Failure } from './api.js';

/** A slow answer is asked for less often, so that an open page adds little to a busy node. */
const REST_PER_WORK = 4;
const REST_MAX_MILLIS = 15_000;
const RETRY_MILLIS = 2000;

/** @template T */
export class Feed {
  /** @type {T | undefined} The last answer, which outlasts an outage. */
  data;
  /** @type {Failure | undefined} */
  failure;
  /** While this is set, only `refresh` asks again after an answer. */
  isSettled = false;
  #load;
  #restMillis;
  #changed;
  #round = new AbortController();
  #timer = 0;
  #isClosed = false;

  /**
   * @param {(signal: AbortSignal) => Promise<T>} load
   * @param {number} restMillis
   * @param {() => void} changed
   */
  constructor(load, restMillis, changed) {
    this.#load = load;
    this.#restMillis = restMillis;
    this.#changed = changed;
    this.refresh();
  }

  /** Asks now, and forgets the request that is under way. */
  refresh() {
    this.#cancel();
    if (this.#isClosed) return;
    this.#round = new AbortController();
    void this.#ask(this.#round.signal);
  }

  close() {
    this.#isClosed = true;
    this.#cancel();
  }

  #cancel() {
    this.#round.abort();
    clearTimeout(this.#timer);
  }

  /** @param {AbortSignal} signal */
  async #ask(signal) {
    const start = performance.now();
    let data, failure;
    try {
      data = await this.#load(signal);
    } catch (error) {
      failure = Failure.from(error);
    }
    if (signal.aborted) return;
    this.failure = failure;
    if (!failure || failure.isRefusal) this.data = data;
    // Each further request would have the browser ask for a password again.
    if (failure ? failure.status !== 401 : !this.isSettled) {
      const rest = this.#rest(performance.now() - start);
      this.#timer = setTimeout(() => document.hidden || this.refresh(), rest);
    }
    this.#changed();
  }

  /** @param {number} workMillis */
  #rest(workMillis) {
    // Each refused request is a line in the audit log.
    if (this.failure?.status === 403) return REST_MAX_MILLIS;
    if (this.failure) return RETRY_MILLIS;
    return Math.max(this.#restMillis, Math.min(workMillis * REST_PER_WORK, REST_MAX_MILLIS));
  }
}
