// The first page, which shows whether the cluster is healthy.

import { call } from '../api.js';
import { h } from '../dom.js';
import { capital, count, plural, short, sum } from '../format.js';
import { link } from '../links.js';
import { loaded, missing } from '../states.js';
import { Traffic } from '../traffic.js';
import { backlog, badge, card, heading, notice, prose, stats, table } from '../widgets.js';

/** @import { Diagnosis, Group, Member, Samples } from '../proto.js' */
/** @import { Page } from '../visit.js' */

const FINDINGS_SHOWN = 3;
/** The traffic is kept as long as the tab is open, so that the charts outlast a look at another page. */
const traffic = new Traffic();

/** @param {Diagnosis.Finding} finding */
const findingNotice = ({ critical, group, problem, fix }) =>
  notice(critical ? 'bad' : 'warn', [group && `${group}: `, ...prose(problem)], h('p', {}, prose(capital(fix))));

/** @param {Diagnosis.Finding[]} findings */
function diagnosis(findings) {
  if (findings.length === 0)
    return [notice('good', 'Healthy', h('span.muted', {}, ' No check finds anything wrong.'))];
  const notices = findings.toSorted((a, b) => Number(b.critical) - Number(a.critical)).map(findingNotice);
  const rest = notices.splice(FINDINGS_SHOWN);
  const more = h('details', {}, h('summary', {}, plural(rest.length, 'more finding')), h('div.stack', {}, rest));
  return [...notices, rest.length > 0 && more];
}

/** @param {Member} member */
function condition({ ready, trouble, disk_full, progress }) {
  const fetching = progress && `${count(progress.done)} of ${count(progress.total)} ${progress.step}`;
  const notes = [trouble, fetching, disk_full && 'its disk is full'].filter(Boolean).join('; ');
  const tone = ready ? (disk_full ? 'warn' : 'good') : 'bad';
  return [h(`span.dot.${tone}`, {}, ready ? 'Ready' : 'Not ready'), notes && h('span.muted', {}, ` · ${notes}`)];
}

/** @param {Group} group */
function groupCard({ name, term, read_only, members, trouble }) {
  const leader = members.find(({ role }) => role === 'leader');
  const lead = leader ? `Led by node ${leader.node_id}, term ${count(term)}` : badge('bad', 'no leader');
  return card(
    name,
    [read_only && badge('warn', 'read-only'), lead],
    trouble && h('p.foot', {}, prose(capital(trouble))),
    table(members, [
      ['Member', (member) => `Node\u00a0${member.node_id}`],
      ['Role', ({ role }) => (role === 'leader' ? badge('info', role) : role)],
      ['Address', (member) => member.address],
      ['State', condition],
      ['Release', (member) => member.release ?? '–'],
      ['Entries behind', (member) => backlog(member.lag), 'figure'],
    ]),
  );
}

/** @param {AbortSignal} signal */
async function takeSamples(signal) {
  const answer = await call('Health/Sample', {}, signal);
  traffic.add(answer.samples.map((it) => ({ ...it, source: it.group, time: it.time_millis })));
  return answer;
}

/** @param {Samples} answer */
function figures({ samples, ...answer }) {
  const total = (/** @type {(sample: Samples.Sample) => number} */ figure) =>
    short(samples.length ? sum(samples, figure) : undefined);
  const now = samples.length > 0 ? traffic.points.at(-1) : undefined;
  return [
    missing(answer),
    stats([
      ['Produced / s', short(now?.produced)],
      ['Consumed / s', short(now?.consumed)],
      ['Consumer lag', total((it) => it.lag), link('consumers')],
      ['Retained', total((it) => it.retained), link('topics')],
      ['Pending timers', total((it) => it.timers), link('timers')],
      ['Open transactions', total((it) => it.open_transactions), link('transactions')],
    ]),
    traffic.charts(),
  ];
}

/** @type {Page} */
export function overviewPage(visit) {
  const cluster = visit.poll(2, (signal) => call('Admin/DescribeCluster', {}, signal));
  const doctor = visit.poll(5, (signal) => call('Health/Diagnose', {}, signal));
  const samples = visit.poll(2, takeSamples);
  return () => {
    const groups = cluster.data?.groups ?? [];
    const nodes = sum(groups, ({ members }) => members.length);
    const extent = [groups[0]?.cluster, plural(groups.length, 'broker group'), plural(nodes, 'node')];
    return [
      heading('Overview', cluster.data ? extent.filter(Boolean).join(' · ') : 'The whole cluster'),
      // An old "Healthy" would mislead even if it were dimmed.
      !doctor.failure && loaded(doctor, ({ findings }) => diagnosis(findings)),
      loaded(samples, figures),
      loaded(cluster, () => groups.map(groupCard)),
    ];
  };
}
