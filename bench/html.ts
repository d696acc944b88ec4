import { printable } from '../src/text.js';
import { drawChart } from './chart.js';
import { headline, type Report, resultRows } from './results.js';

const STYLE = `
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70em; margin: 2em auto; padding: 0 1em; color: #222; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 0.2em 0.6em; border-bottom: 1px solid #ddd; text-align: right; white-space: nowrap; }
tr > :nth-child(-n + 2) { text-align: left; white-space: normal; }`;

const escape = (text: string): string => printable(text).replace(/[&<>"']/g, (letter) => `&#${letter.charCodeAt(0)};`);

const element = (tag: string, text: string): string => `<${tag}>${escape(text)}</${tag}>`;

/** One page that needs no other file and runs no script. */
export function formatHtml(report: Report): string {
  const rows = resultRows(report.results).map(
    (cells, row) => `<tr>${cells.map((cell) => element(row === 0 ? 'th' : 'td', cell)).join('')}</tr>`,
  );
  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>huvm bench</title>
<style>${STYLE}</style>
<h1>huvm bench</h1>
${element('p', `${headline(report)}.`)}
${report.results.length > 0 ? drawChart(report) : ''}
<table>${rows.join('\n')}</table>
${report.failures.map(({ run, error }) => element('p', `Failed: ${run}: ${error}`)).join('\n')}
<p>Figures are steady-state means for one step. <i>over</i> is the job's peak divided by its budget. <i>spread</i> is the
slowest repeat less the fastest. <i>bound</i> is the least time that any pager could reach over the card's own link to
the host; peers can beat it. <i>demand</i> is huvm's own least-recently-used pager.</p>
</html>
`;
}
