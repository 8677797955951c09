// The dialog in which a change is confirmed.

import { Failure } from './api.js';
import { h, part, render } from './dom.js';
import { failed } from './states.js';
import { button } from './widgets.js';

/** @import { View } from './dom.js' */

const element = /** @type {HTMLDialogElement} */ (part('dialog'));
/** @type {Dialog | undefined} */
let current;

export const closeDialog = () => element.close();

export class Dialog {
  isBusy = false;
  /** @type {View} */
  #trouble;
  #title;
  #content;

  /**
   * @param {string} title
   * @param {() => { body: View[], confirm: View, isDone: boolean }} content
   */
  constructor(title, content) {
    this.#title = title;
    this.#content = content;
  }

  get isOpen() {
    return current === this && element.open;
  }

  open() {
    Dialog.#show(this);
  }

  /** @param {Dialog} dialog */
  static #show(dialog) {
    current = dialog;
    element.replaceChildren();
    dialog.redraw();
    element.showModal();
  }

  redraw() {
    if (current !== this) return;
    const { body, confirm, isDone } = this.#content();
    render(element, [
      h('h2', { id: 'dialog-title' }, this.#title),
      h('div.stack', {}, body),
      this.#trouble,
      h('div.actions', {}, button(isDone ? 'Close' : 'Cancel', closeDialog), confirm),
    ]);
  }

  /**
   * Does the work once, and shows its failure if it fails.
   * @param {() => Promise<void>} work
   * @param {string} [doubt] What to say if the work's outcome is not known.
   */
  async attempt(work, doubt) {
    if (this.isBusy) return;
    this.isBusy = true;
    this.#trouble = null;
    this.redraw();
    try {
      await work();
    } catch (error) {
      const failure = Failure.from(error);
      this.#trouble = failed(failure, !failure.isRefusal && h('p', {}, doubt));
    }
    this.isBusy = false;
    this.redraw();
  }
}
