// Gives dead letters back to their consumer group, once the operator has confirmed it.

import { call } from './api.js';
import { Dialog } from './dialog.js';
import { h } from './dom.js';
import { count, plural } from './format.js';
import { button, notice } from './widgets.js';

const BATCH_LEN = 1024;
const DOUBT = 'Some may have been redriven. The list shows those that are left.';

/**
 * @param {string} consumer_group
 * @param {string[] | number} which The letters' ids, or how many of the oldest to take.
 * @param {() => void} changed
 */
export function openRedrive(consumer_group, which, changed) {
  const wanted = Array.isArray(which) ? which.length : which;
  let done = 0;
  /** @type {number | undefined} */
  let left;

  async function redrive() {
    // It stops at the number that was confirmed, since a letter that fails again comes back.
    for (let isLast = false; !isLast && dialog.isOpen;) {
      const chosen = Array.isArray(which) ? { ids: which } : { limit: Math.min(wanted - done, BATCH_LEN) };
      const answer = await call('Messages/Redrive', { consumer_group, ...chosen });
      done += answer.count;
      isLast = Array.isArray(which) || done >= wanted || answer.count === 0 || answer.remaining === 0;
      if (isLast) left = answer.remaining;
      dialog.redraw();
    }
  }

  /** @type {Dialog} */
  const dialog = new Dialog(`Redrive ${plural(wanted, 'dead letter')}`, () => {
    if (left !== undefined) {
      const outcome = notice(
        'good',
        `${plural(done, 'message')} redriven`,
        h('p', {}, `Dead letters left: ${count(left)}`),
      );
      return { body: [outcome], confirm: null, isDone: true };
    }
    const body = [
      h(
        'p',
        {},
        h('b', {}, consumer_group),
        ` gets ${wanted === 1 ? 'it' : 'them'} again, with new retries. No other consumer group does.`,
      ),
      (dialog.isBusy || done > 0) && h('progress', { value: done, max: wanted, 'aria-label': 'Redriven so far' }),
    ];
    const start = () => dialog.attempt(redrive, DOUBT).then(changed);
    return { body, confirm: button('Redrive', start, { class: 'primary', disabled: dialog.isBusy }), isDone: false };
  });
  dialog.open();
}
