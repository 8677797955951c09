// Calls the admin API's JSON routes. The types in proto.d.ts are generated from the .proto files.

/** @import { Methods } from './proto.js' */

const TIMEOUT_MILLIS = 20_000;

export class Failure extends Error {
  /**
   * @param {number} status The HTTP status, or zero if no answer came.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** Whether the request itself is at fault, and so has had no effect. */
  get isRefusal() {
    return this.status >= 400 && this.status < 500;
  }

  /** @param {unknown} error */
  static from(error) {
    return error instanceof Failure ? error : new Failure(0, String(error));
  }
}

/**
 * @template {keyof Methods} M
 * @param {M} method
 * @param {Methods[M][0]} request
 * @param {AbortSignal} [signal]
 * @returns {Promise<Methods[M][1]>}
 */
export async function call(method, request, signal) {
  const timeout = AbortSignal.timeout(TIMEOUT_MILLIS);
  let response, body;
  try {
    // `fetch` refuses a relative address if the page's own has credentials in it.
    response = await fetch(new URL(`api/${method}`, location.origin + location.pathname), {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify(request),
      signal: signal ? AbortSignal.any([signal, timeout]) : timeout,
    });
    body = await response.text();
  } catch {
    throw new Failure(0, `${location.host} ${timeout.aborted ? 'has not answered in time' : 'cannot be reached'}`);
  }
  if (response.ok) return JSON.parse(body);
  const isOurs = response.headers.get('content-type') === 'application/json';
  throw new Failure(response.status, isOurs ? JSON.parse(body).error : `${location.host} answers ${response.status}`);
}
