import { printable } from '../text.js';
import { answerOf } from './answer.js';
import { drawChart } from './chart.js';
import { COLUMNS, headline, type Report, resultRows } from './results.js';

const STYLE = `
body { font: 15px/1.5 system-ui, sans-serif; max-width: 952px; margin: 2em auto; padding: 0 16px; color: #222; }
h1 { font-size: 22px; line-height: 1.35; font-weight: 600; }
h2 { font-size: 17px; margin-top: 1.8em; }
h1, dd, li { overflow-wrap: anywhere; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0.2em 1.2em; }
dt { color: #555; font-weight: 600; }
dd { margin: 0; }
svg { max-width: 100%; height: auto; }
table { border-collapse: collapse; width: 100%; font-size: 12px; font-variant-numeric: tabular-nums; }
th, td { padding: 0.3em 4px; border-bottom: 1px solid #ddd; text-align: right; }
th { vertical-align: bottom; font-size: 11px; }
td { white-space: nowrap; }
tr > :nth-child(-n + 2) { text-align: left; white-space: normal; overflow-wrap: anywhere; min-width: 6em; }
tr > :nth-child(2) { min-width: 8.5em; }`;

const escape = (text: string): string => printable(text).replace(/[&<>"']/g, (letter) => `&#${letter.charCodeAt(0)};`);

const element = (tag: string, text: string): string => `<${tag}>${escape(text)}</${tag}>`;

const definitions = (pairs: string[][]): string =>
  `<dl>${pairs.map(([term, text]) => element('dt', term) + element('dd', text)).join('\n')}</dl>`;

function factsOf(report: Report): string[][] {
  const jobs = [...new Set(report.results.map(({ workload }) => workload))];
  return [
    [jobs.length > 1 ? 'Jobs' : 'Job', jobs.join(', ') || 'none ran'],
    ['Machine', headline(report)],
    ['Version', `huvm ${report.version}`],
    ['Date', `${report.date.slice(0, 16).replace('T', ' ')} UTC`],
  ];
}

function figures(report: Report): string {
  const rows = resultRows(report.results, report.hostAlone).map(
    (cells, row) => `<tr>${cells.map((cell) => element(row === 0 ? 'th' : 'td', cell)).join('')}</tr>`,
  );
  return `${drawChart(report)}
<h2>Figures</h2>
<p>Each is the mean for one step, once the job is steady.</p>
<table>${rows.join('\n')}</table>
<h2>What the columns mean</h2>
${definitions(COLUMNS.map(({ name, meaning }) => [name, meaning]))}`;
}

/** One page that needs no other file and runs no script. */
export function formatHtml(report: Report): string {
  const failures = report.failures.map(({ run, error }) => element('li', `${run}: ${error}`));
  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>huvm bench</title>
<style>${STYLE}</style>
${element('h1', answerOf(report))}
${definitions(factsOf(report))}
${failures.length > 0 ? `<h2>Runs that failed</h2>\n<ul>${failures.join('\n')}</ul>` : ''}
${report.results.length > 0 ? figures(report) : ''}
</html>
`;
}
