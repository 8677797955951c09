// Shows the page that the address names.

import { closeDialog } from './dialog.js';
import { h, part, render } from './dom.js';
import { link } from './links.js';
import { consumerPage } from './pages/consumer.js';
import { consumersPage } from './pages/consumers.js';
import { deadLettersPage, groupsWithDeadLettersPage } from './pages/dead-letters.js';
import { messagesPage } from './pages/messages.js';
import { overviewPage } from './pages/overview.js';
import { timersPage, transactionsPage } from './pages/pending.js';
import { topicPage } from './pages/topic.js';
import { topicsPage } from './pages/topics.js';
import { trouble } from './states.js';
import { Visit } from './visit.js';
import { empty, heading } from './widgets.js';

/** @import { Page } from './visit.js' */

/** @type {{ path: string, title: string, all: Page, one?: Page }[]} */
const SECTIONS = [
  { path: '', title: 'Overview', all: overviewPage },
  { path: 'topics', title: 'Topics', all: topicsPage, one: topicPage },
  { path: 'consumers', title: 'Consumer groups', all: consumersPage, one: consumerPage },
  { path: 'messages', title: 'Messages', all: messagesPage },
  { path: 'dead-letters', title: 'Dead letters', all: groupsWithDeadLettersPage, one: deadLettersPage },
  { path: 'timers', title: 'Timers', all: timersPage },
  { path: 'transactions', title: 'Transactions', all: transactionsPage },
];

/** @type {Page} */
const unknownPage = () => () => [
  heading('No such page', ''),
  h('section.card', {}, empty('Nothing is at this address', h('a', { href: link('') }, 'Go to the overview'))),
];

const main = part('main');

function open() {
  const visit = new Visit(location.hash, redraw);
  const section = SECTIONS.find(({ path }) => path === visit.section);
  const draw = ((visit.name ? section?.one : section?.all) ?? unknownPage)(visit);

  function redraw() {
    const [header, ...rest] = draw();
    render(main, [header, trouble(visit), ...rest]);
    const isCutOff = visit.feeds.some(({ failure }) => failure?.status === 0);
    const pulse = h(`span.dot.${isCutOff ? 'warn' : 'good'}`, {}, isCutOff ? 'Reconnecting…' : location.host);
    render(part('#pulse'), [pulse]);
  }

  document.title = [visit.name, section?.title, 'FerryMQ'].filter(Boolean).join(' · ');
  render(
    part('nav'),
    SECTIONS.map((it) => h('a', { href: link(it.path), 'aria-current': it === section && 'page' }, it.title)),
  );
  main.replaceChildren();
  redraw();
  return visit;
}

let visit = open();

addEventListener('hashchange', () => {
  visit.close();
  closeDialog();
  visit = open();
  scrollTo(0, 0);
  (part('main [autofocus]') ?? main).focus({ preventScroll: true });
});

// A hidden tab makes no requests.
document.addEventListener('visibilitychange', () => document.hidden || visit.refresh());
