// A message's body as text, or in hexadecimal if it is not UTF-8.

import { h } from './dom.js';
import { size } from './format.js';

/** @import { Stored } from './proto.js' */

const SHOWN_LEN_MAX = 64 << 10;
const HEX_LEN_MAX = 1024;
const EXCERPT_LEN = 120;

/**
 * @param {Stored} message
 * @param {number} limit The most bytes to show.
 */
function decode({ body: base64, body_len }, limit) {
  const bytes = Uint8Array.from(atob(base64.slice(0, Math.ceil(limit / 3) * 4)), (it) => it.charCodeAt(0));
  try {
    // The bytes are decoded as a stream, so that a cut within a character is no error.
    return {
      bytes,
      text: new TextDecoder('utf-8', { fatal: true }).decode(bytes, { stream: bytes.length < body_len }),
    };
  } catch {
    return { bytes: bytes.subarray(0, HEX_LEN_MAX), text: undefined };
  }
}

/** @param {Stored} message */
export function excerpt(message) {
  const { bytes, text } = decode(message, EXCERPT_LEN);
  if (text) return h('code', {}, text, bytes.length < message.body_len && '…');
  return h('span.muted', {}, size(message.body_len), bytes.length > 0 && ', not text');
}

/** @param {Stored} message */
export function body(message) {
  const { bytes, text } = decode(message, SHOWN_LEN_MAX);
  if (bytes.length === 0) {
    return [
      h(
        'p.muted',
        {},
        message.body_len
          ? 'Its body, tag, keys and properties are for users who may subscribe to the topic.'
          : 'It is empty.',
      ),
    ];
  }
  const hex = () =>
    Array.from(bytes, (byte, at) => byte.toString(16).padStart(2, '0') + (at % 16 === 15 ? '\n' : ' ')).join('');
  return [
    h(text === undefined ? 'pre.hex' : 'pre', { tabindex: 0 }, text ?? hex()),
    bytes.length < message.body_len && h('p.muted.caption', {}, `The first ${size(bytes.length)}.`),
  ];
}
