import { gzipSync } from 'node:zlib';
import { writeWhole } from './output.js';
import { type Trace, TRACE_VERSION, type TraceEvent } from './trace.js';

/** Mangled names run to thousands of characters, and a trace repeats them on every line. */
const MAX_NAME_LENGTH = 90;

function formatEvent(event: TraceEvent): string {
  switch (event.type) {
    case 'alloc':
      return `alloc ${event.stream} ${event.id} ${event.bytes}`;
    case 'free':
      return `free ${event.stream} ${event.id}`;
    case 'launch': {
      const name = event.kernel.slice(0, MAX_NAME_LENGTH).replace(/\s/g, '_') || 'unnamed';
      const [names, writes] = [event.names, event.writes ?? event.names].map((ids) => ids.join(',') || '-');
      const runs = event.repeatable ? 'again' : 'once';
      return `launch ${event.stream} ${names} ${name} ${event.microseconds.toFixed(1)} ${writes} ${runs}`;
    }
    case 'step':
      return 'mark step';
  }
}

export function formatTrace({ setup, repeat }: Trace, comment: string): string {
  const steady = repeat.length > 0 ? ['mark repeat', ...repeat.map(formatEvent)] : [];
  return [
    `# ${comment.replace(/\s+/g, ' ')}`,
    `version ${TRACE_VERSION}`,
    ...setup.map(formatEvent),
    ...steady,
    '',
  ].join('\n');
}

/** A name that ends in .gz, or in that and a process's suffix, is gzipped. */
export function writeTrace(file: string, trace: Trace, comment: string): void {
  const text = formatTrace(trace, comment);
  writeWhole(file, /\.gz(\.\d+)?$/.test(file) ? gzipSync(text) : text);
}
