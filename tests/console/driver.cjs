// Drives headless Chromium by the protocol of tests/README.md. Each client is a tab with a profile of its own.

const readline = require('node:readline');
const { chromium } = require('playwright-core');

/** @import { Browser, Page } from 'playwright-core' */

/** A little under the harness's patience, so that a failure can show the page. */
const TIMEOUT_MILLIS = 80_000;
const FLAGS = [
  '--disable-gpu',
  '--disable-quic',
  '--no-first-run',
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-sync',
  '--no-proxy-server',
  // It looks up no name.
  '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*',
];

/** @type {Browser} */
let browser;
/** @type {Map<string, Page>} */
const tabs = new Map();
/** @type {string[]} What no page of the console may cause. */
const faults = [];

/**
 * @param {string} name
 * @param {{ origin: string, credentials?: { key: string, secret: string } }} args
 */
async function openTab(name, { origin, credentials }) {
  const httpCredentials = credentials ? { username: credentials.key, password: credentials.secret } : undefined;
  const page = await browser.newPage({ baseURL: origin, httpCredentials });
  page.setDefaultTimeout(TIMEOUT_MILLIS);
  page.on('request', (request) => new URL(request.url()).origin === origin || faults.push(`request: ${request.url()}`));
  page.on('pageerror', (error) => faults.push(`exception: ${error.stack}`));
  page.on('console', (message) => {
    // A refused or lost request is logged too, and the tests cause those.
    const isFault = message.type() === 'error' && !message.text().startsWith('Failed to load resource');
    if (isFault) faults.push(`error: ${message.text()}`);
  });
  tabs.set(name, page);
}

/** @type {Record<string, (page: Page, args: Record<string, string>) => Promise<unknown>>} */
const ACTIONS = {
  go: (page, { path }) =>
    page.goto(path).then(
      (response) => response?.status(),
      // The node has asked for a password, and this tab has none.
      (error) => (String(error).includes('ERR_INVALID_AUTH_CREDENTIALS') ? 401 : Promise.reject(error)),
    ),
  url: async (page) => page.url(),
  see: (page, { selector, text }) => page.locator(selector).filter({ hasText: text, visible: true }).first().waitFor(),
  miss: (page, { selector }) => page.locator(selector).first().waitFor({ state: 'hidden' }),
  texts: (page, { selector }) => page.locator(selector).allTextContents(),
  value: (page, { selector }) => page.locator(selector).inputValue(),
  click: (page, { selector }) => page.locator(selector).click(),
  fill: (page, { selector, text }) => page.locator(selector).fill(text),
  choose: (page, { selector, text }) =>
    page
      .locator(selector)
      .selectOption({ label: text })
      .then(() => undefined),
  press: (page, { text }) => page.keyboard.press(text),
};

/** @param {{ op: string, client: string, args: any }} request */
async function perform({ op, client, args }) {
  if (op === 'configure') {
    // Without TMPDIR, since the path of the socket that Chromium puts there would be too long.
    const env = { HOME: process.cwd(), PATH: '/usr/bin:/bin', LD_PRELOAD: args.preload };
    browser = await chromium.launch({ executablePath: args.chromium, args: FLAGS, env, timeout: TIMEOUT_MILLIS });
    return;
  }
  if (op === 'tab') return openTab(client, args);
  if (op === 'close') return browser.close().then(() => faults);
  const page = /** @type {Page} */ (tabs.get(client));
  try {
    return await ACTIONS[op](page, args);
  } catch (error) {
    const shown = await page.locator('body').innerText({ timeout: 5000 }).catch(String);
    throw new Error(`${error}\n${faults.join('\n')}\n${page.url()} shows:\n${shown}`, { cause: error });
  }
}

const lines = readline.createInterface({ input: process.stdin });
lines.on('close', () => process.exit());
lines.on('line', async (line) => {
  const request = JSON.parse(line);
  const outcome = await perform(request).then(
    (ok) => ({ ok }),
    (error) => ({ error: { text: String(error) } }),
  );
  console.log(JSON.stringify({ reply: { id: request.id, ...outcome } }));
});
