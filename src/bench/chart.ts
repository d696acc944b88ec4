// Draws a report as one SVG: bars for a single oversubscription, curves for several, or a target's budgets.
import * as Plot from '@observablehq/plot';
import { parseHTML } from 'linkedom';
import { GiB } from '../sizes.js';
import { printable } from '../text.js';
import { headline, ratioText, type Report, type Row, rowsOf } from './results.js';

const BOUND = 'bound of the host link';
const WIDTH = 760;
const LETTER_WIDTH = 6.5;
const LEGEND_ROW = 18;
const MAX_LABEL_LENGTH = 28;

/** A variant's colour goes by its name alone, so that it is the same in every report. */
const COLOURS: Record<string, string> = {
  [BOUND]: '#999999',
  demand: '#d1495b',
  'demand-peer': '#1f77b4',
  'one-stage': '#7b5ea7',
  full: '#2a9d5c',
  // Its mixture would be too near that of `full, host alone`.
  'full, no remaking, host alone': '#e8590c',
  save_on_cpu: '#8c564b',
  checkpointing: '#c45baa',
};
/** Each setting mixes its own tint into the policy's colour. */
const TINTS: Record<string, string> = {
  'allocator keep': '#101010',
  'no remaking': '#00d0ff',
  'host alone': '#ffb000',
};
const TINT_SHARE = 0.6;

function colourOf(variant: string): string {
  if (Object.hasOwn(COLOURS, variant)) return COLOURS[variant];
  const [policy, ...settings] = variant.split(', ');
  const channels = (colour: string): number[] => [...Buffer.from(colour.slice(1), 'hex')];
  const mixed = settings.reduce(
    (colour, setting) => channels(TINTS[setting]).map((tint, at) => colour[at] + TINT_SHARE * (tint - colour[at])),
    channels(COLOURS[policy]),
  );
  return `#${Buffer.from(mixed).toString('hex')}`;
}

/** Speeds are percentages of the native speed. `least` and `most` span the repeats. */
interface Point {
  workload: string;
  variant: string;
  ratio: number;
  budgetGiB: number;
  speed: number;
  least: number;
  most: number;
}

function pointsOf(results: readonly Row[]): Point[] {
  const point = (result: Row, variant: string, ms: number, repeatsMs: number[]): Point => {
    const speed = (stepMs: number): number => (100 * result.nativeMs) / stepMs;
    const [least, most] = [speed(Math.max(...repeatsMs)), speed(Math.min(...repeatsMs))];
    return {
      workload: result.workload,
      variant,
      ratio: result.oversubscription,
      budgetGiB: result.budgetBytes / GiB,
      speed: speed(ms),
      least,
      most,
    };
  };
  const paged = results.filter(({ policy, targetSpeed }) => policy !== 'save_on_cpu' && targetSpeed === undefined);
  const bounds = new Map(paged.map((result) => [`${result.oversubscription} ${result.workload}`, result]));
  return [
    ...results.map((result) => point(result, result.variant, result.stepMs, result.repeatsMs)),
    ...[...bounds.values()].map((result) => point(result, BOUND, result.boundMs, [result.boundMs])),
  ];
}

const longest = (texts: string[]): number => Math.max(...texts.map(({ length }) => length));

const distinct = <T>(values: T[]): T[] => [...new Set(values)];

function bars(points: Point[], variants: string[], rows: number): Plot.PlotOptions {
  const at = { y: 'variant', fy: 'workload' };
  return {
    height: 80 + rows * (20 * variants.length + 12),
    marginLeft: 20 + LETTER_WIDTH * longest(variants),
    x: { label: '% of native speed', domain: [0, Math.max(110, ...points.map(({ most }) => most + 10))], grid: true },
    y: { label: null, domain: variants, tickSize: 0 },
    marks: [
      Plot.barX(points, { ...at, x: 'speed', fill: 'variant' }),
      Plot.ruleY(points, { ...at, x1: 'least', x2: 'most' }),
      Plot.text(points, { ...at, x: 'most', text: (p: Point) => `${p.speed.toFixed(0)}%`, dx: 4, textAnchor: 'start' }),
    ],
  };
}

const budgetBars =
  (targetSpeed: number): typeof bars =>
  (points, variants, rows) => {
    const at = { x: 'budgetGiB', y: 'variant', fy: 'workload' };
    const most = Math.max(...points.map(({ budgetGiB }) => budgetGiB));
    return {
      ...bars(points, variants, rows),
      x: { label: `GiB of budget for ${targetSpeed}% of native speed`, domain: [0, 1.15 * most], grid: true },
      marks: [
        Plot.barX(points, { ...at, fill: 'variant' }),
        Plot.text(points, { ...at, text: (p: Point) => p.budgetGiB.toFixed(2), dx: 4, textAnchor: 'start' }),
      ],
    };
  };

function curves(points: Point[], variants: string[], rows: number): Plot.PlotOptions {
  const at = { x: 'ratio', fy: 'workload' };
  const sorted = points.toSorted((a, b) => a.ratio - b.ratio);
  const legendWidth = 30 + LETTER_WIDTH * longest(variants);
  const across = Math.floor((WIDTH - 55) / legendWidth);
  const marginTop = 44 + LEGEND_ROW * Math.ceil(variants.length / across);
  // Plot's own legends are HTML, which an SVG file cannot hold.
  const legend = variants.map((variant, index) =>
    Plot.text([variant], {
      frameAnchor: 'top-left',
      dx: legendWidth * (index % across),
      dy: 28 - marginTop + LEGEND_ROW * Math.floor(index / across),
      fy: () => points[0].workload,
      text: () => `● ${variant}`,
      fill: () => variant,
    }),
  );
  return {
    height: marginTop + 50 + rows * (rows > 1 ? 170 : 300),
    marginTop,
    x: { label: 'oversubscription (peak / budget)', labelAnchor: 'center', inset: 10 },
    marginLeft: 55,
    y: {
      label: '% of native speed',
      labelAnchor: 'center',
      domain: [0, Math.max(105, ...points.map(({ most }) => most))],
      grid: true,
    },
    marks: [
      Plot.lineY(sorted, { ...at, y: 'speed', stroke: 'variant', strokeWidth: 2 }),
      Plot.ruleX(sorted, { ...at, y1: 'least', y2: 'most', stroke: 'variant' }),
      Plot.dot(sorted, { ...at, y: 'speed', fill: 'variant' }),
      ...legend,
    ],
  };
}

export function drawChart(report: Report): string {
  const points = pointsOf(rowsOf(report));
  const variants = distinct(points.map(({ variant }) => variant));
  const workloads = distinct(points.map(({ workload }) => workload));
  const isCurve = points.filter(({ variant }) => variant === BOUND).length > workloads.length;
  const [{ targetSpeed }] = report.results;
  const draw = targetSpeed !== undefined ? budgetBars(targetSpeed) : isCurve ? curves : bars;
  const layout = draw(points, variants, workloads.length);
  const { document } = parseHTML('<html></html>');
  const svg = Plot.plot({
    document,
    width: WIDTH,
    marginTop: 36,
    marginRight: 30 + LETTER_WIDTH * Math.min(MAX_LABEL_LENGTH, longest(workloads)),
    marginBottom: 40,
    color: { domain: variants, range: variants.map(colourOf) },
    fy: { label: null, domain: workloads, tickFormat: (name: string) => printable(name).slice(0, MAX_LABEL_LENGTH) },
    ...layout,
  });
  const title = document.createElementNS('http://www.w3.org/2000/svg', 'text');
  for (const [name, value] of Object.entries({ x: WIDTH / 2, y: 16, 'font-weight': 'bold' })) {
    title.setAttribute(name, String(value));
  }
  const ratios = distinct(points.filter(({ variant }) => variant === BOUND).map(({ ratio }) => ratioText(ratio)));
  title.textContent = printable(ratios.length === 1 ? `${ratios[0]} on ${headline(report)}` : headline(report));
  svg.append(title);
  svg.setAttribute('style', 'background: white; color: black; font-size: 12px');
  svg.setAttribute('xmlns', 'http://www.w3.org/2000/svg');
  return svg.outerHTML;
}
