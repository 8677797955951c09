// Figures and times as people read them.

const ABSENT = '–';
const WHOLE = new Intl.NumberFormat('en');
const SHORT = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
/** @type {[string, number][]} */
const UNITS = [
  ['d', 86_400],
  ['h', 3600],
  ['min', 60],
  ['s', 1],
];

/** @param {number | null | undefined} value */
export const count = (value) => (typeof value === 'number' ? WHOLE.format(value) : ABSENT);

/** @param {number | undefined} value */
export function short(value) {
  if (value === undefined) return ABSENT;
  return value < 10_000 ? WHOLE.format(Number(value.toFixed(value < 10 ? 1 : 0))) : SHORT.format(value);
}

/**
 * @param {number} value
 * @param {string} noun
 */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? '' : 's'}`;

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1024) return plural(bytes, 'byte');
  return bytes < 2 ** 20 ? `${short(bytes / 1024)} KiB` : `${short(bytes / 2 ** 20)} MiB`;
}

/**
 * Writes a duration in its two largest units.
 * @param {number | null | undefined} millis
 */
export function duration(millis) {
  if (typeof millis !== 'number') return ABSENT;
  const seconds = Math.round(millis / 1000);
  const first = UNITS.findIndex(([, length]) => seconds >= length);
  if (first < 0) return '< 1 s';
  const [[unit, length], next] = UNITS.slice(first);
  const rest = next ? Math.floor((seconds % length) / next[1]) : 0;
  return `${Math.floor(seconds / length)} ${unit}${rest ? ` ${rest} ${next[0]}` : ''}`;
}

/**
 * Writes a time in the browser's time zone, in the order of ISO 8601.
 * @param {number} millis
 */
export const moment = (millis) => new Date(millis).toLocaleString('sv');

/** @param {number} millis */
export function relative(millis) {
  const ahead = millis - Date.now();
  if (Math.abs(ahead) < 1000) return 'now';
  return ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
}

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} figure
 */
export const sum = (items, figure) => items.reduce((total, item) => total + figure(item), 0);

/** @type {Record<string, string>} */
const SKIP_CAUSES = {
  retention: 'taken by retention',
  seek: 'a seek',
  start: 'the group was new to the topic',
  client: 'a client went ahead',
};

/** @param {string} cause */
export const skipCause = (cause) => SKIP_CAUSES[cause] ?? cause;
