// Moves a consumer group's offsets, once the operator has seen what would move.

import { call } from './api.js';
import { Dialog } from './dialog.js';
import { fields, h } from './dom.js';
import { count, moment, plural, sum } from './format.js';
import { button, field, notice, queueName, table } from './widgets.js';

/** @import { Props } from './dom.js' */
/** @import { ConsumerGroupDetail, Input, Moves, OffsetSpec, SeekRequest } from './proto.js' */

/** The room for moves in one request, which may have 8 KiB and needs up to 1 KiB for its names. */
const CONFIRMED_LEN_MAX = 7000;
const WHOLE = { type: 'number', min: 0, max: Number.MAX_SAFE_INTEGER };

/** @type {Record<string, { label: string, input?: [string, Props], place: (value: string) => Input<OffsetSpec> }>} */
const TARGETS = {
  start: { label: 'The start', place: () => ({}) },
  end: { label: 'The end', place: () => ({ before_end: 0 }) },
  time: {
    label: 'A time',
    input: ['Local time', { type: 'datetime-local', step: 1, min: '1970-01-02T00:00' }],
    place: (value) => ({ time_millis: new Date(value).getTime() }),
  },
  back: {
    label: 'Before the end',
    input: ['Messages in each queue', WHOLE],
    place: (value) => ({ before_end: Number(value) }),
  },
  offset: { label: 'An offset', input: ['Offset', WHOLE], place: (value) => ({ offset: Number(value) }) },
};

/** @param {string[]} names */
const options = (names) => names.map((value) => h('option', { value }, value));

/** @param {Moves.Move} move */
const distance = ({ start, before, after }) => after - Math.max(before ?? 0, start);

/** @param {Moves.Move[]} moves */
function effect(moves) {
  const again = sum(moves, (move) => Math.max(-distance(move), 0));
  const skipped = sum(moves, (move) => Math.max(distance(move), 0));
  const parts = [
    again && `${plural(again, 'message')} delivered again`,
    skipped && `${plural(skipped, 'message')} skipped`,
  ];
  return (
    parts.filter(Boolean).join(', ') || (moves.some(({ before }) => before === null) ? 'a first offset' : 'no change')
  );
}

/**
 * Cuts the moves into parts that each fit one request.
 * @param {Moves.Move[]} moves
 */
function inParts(moves) {
  const longest = moves.reduce((most, move) => Math.max(most, JSON.stringify(move).length + 1), 1);
  const size = Math.floor(CONFIRMED_LEN_MAX / longest);
  return Array.from({ length: Math.ceil(moves.length / size) }, (_, part) => moves.slice(part * size, (part + 1) * size));
}

/** @param {Moves.Move[]} moves */
const moveTable = (moves) =>
  h(
    'section.card',
    {},
    table(moves, [
      ['Queue', queueName],
      ['Before', (move) => count(move.before), 'figure'],
      ['After', (move) => count(move.after), 'figure'],
      ['Effect', (move) => effect([move])],
    ]),
  );

/**
 * @param {ConsumerGroupDetail} detail
 * @param {() => void} changed
 */
export function openSeek({ name, queues }, changed) {
  const topics = [...new Set(queues.map(({ topic }) => topic))];
  topics.sort((a, b) => Number(a.startsWith('%')) - Number(b.startsWith('%')));
  const groups = [...new Set(queues.map(({ group }) => group))];
  const hourAgo = moment(Date.now() - 3_600_000).replace(' ', 'T');
  let target = 'start';
  let edits = 0;
  /** @type {{ request: Input<SeekRequest>, moves: Moves.Move[] } | undefined} */
  let preview;
  /** @type {Moves.Move[] | undefined} */
  let moved;

  /** @param {Event} event */
  function oninput(event) {
    target = fields(event).target;
    edits += 1;
    preview = undefined;
    dialog.redraw();
  }

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    const [{ topic, group = '', queue, value }, seen] = [fields(event), edits];
    const to = TARGETS[target].place(value);
    const request = { consumer_group: name, topic, group, queue: queue ? Number(queue) : undefined, to };
    void dialog.attempt(async () => {
      const { moves } = await call('Consumers/Seek', { ...request, dry_run: true });
      if (seen === edits) preview = { request, moves };
    });
  }

  /**
   * @param {Input<SeekRequest>} request
   * @param {Moves.Move[]} moves
   */
  async function seek(request, moves) {
    preview = undefined;
    const made = [];
    try {
      for (const confirmed of inParts(moves)) made.push(await call('Consumers/Seek', { ...request, confirmed }));
    } finally {
      changed();
    }
    moved = made.flatMap((part) => part.moves);
  }

  function form() {
    const { input } = TARGETS[target];
    const targets = Object.entries(TARGETS).map(([value, { label }]) => h('option', { value }, label));
    return h(
      'form.fields',
      { id: 'seek', oninput, onsubmit },
      field('Topic', h('select', { name: 'topic' }, options(topics))),
      groups.length > 1 &&
        field('Broker group', h('select', { name: 'group' }, h('option', { value: '' }, 'All'), options(groups))),
      field('Queue', h('input', { ...WHOLE, name: 'queue', placeholder: 'All' })),
      field('To', h('select', { name: 'target' }, targets)),
      input &&
        field(
          input[0],
          h('input', { ...input[1], name: 'value', required: true, value: target === 'time' && hourAgo }),
        ),
    );
  }

  /** @type {Dialog} */
  const dialog = new Dialog(`Seek ${name}`, () => {
    if (moved)
      return { body: [notice('good', `Moved: ${effect(moved)}`), moveTable(moved)], confirm: null, isDone: true };
    if (!preview) {
      const confirm = h('button.primary', { form: 'seek', disabled: dialog.isBusy }, 'Preview');
      return {
        body: [form(), h('p.muted', {}, 'Nothing moves until you have seen a preview.')],
        confirm,
        isDone: false,
      };
    }
    const { request, moves } = preview;
    const doubt = 'The offsets may have moved. Preview again to see where they are.';
    // The button is in a box of its own, so that the focus does not pass to it from the preview's button.
    const confirm = h(
      'span',
      {},
      button('Move the offsets', () => dialog.attempt(() => seek(request, moves), doubt), { class: 'danger' }),
    );
    const warning = notice('warn', `Preview: ${effect(moves)}`, h('p', {}, 'Running consumers move too.'));
    return { body: [form(), warning, moveTable(moves)], confirm, isDone: false };
  });
  dialog.open();
}
