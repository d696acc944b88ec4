// The process behind --record and --timeline. Once it listens, it writes its socket's path to descriptor 3.
import { closeSync, mkdtempSync, rmSync, writeSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { isRunning, startTimeOf } from '../background.js';
import { messageOf } from '../errors.js';
import { formatSize } from '../sizes.js';
import { traceOf } from './from-records.js';
import type { RecorderOptions } from './recorder-process.js';
import { listenForHooks, MAX_RECORDING_BYTES, type Recording } from './recording.js';
import { writeTimeline } from './timeline.js';
import { countLaunches } from './trace.js';
import { writeTrace } from './write.js';

const POLL_MS = 50;

const { record, timeline, jobPid } = JSON.parse(process.argv[2]) as RecorderOptions;
const jobStart = startTimeOf(jobPid);
let written = 0;

function write(recording: Recording, index: number): void {
  // Such a trace could not be replayed, and must not take the place of one that can.
  if (countLaunches(recording.records) === 0) return;
  const suffix = index > 0 ? `.${index}` : '';
  if (recording.truncated) console.error(`huvm: only the first ${formatSize(MAX_RECORDING_BYTES)} of records are kept`);
  if (record) writeTrace(record + suffix, traceOf(recording.records), recording.hello.command);
  if (timeline) writeTimeline(timeline + suffix, recording);
  written++;
}

const folder = mkdtempSync(join(tmpdir(), 'huvm-recorder-'));
try {
  const socket = join(folder, 'socket');
  const close = await listenForHooks(socket, write);
  writeSync(3, socket);
  closeSync(3);
  while (isRunning(jobPid, jobStart)) await setTimeout(POLL_MS);
  await close();
  if (written === 0) console.error('huvm: nothing was recorded, since the job allocated no GPU memory, or used none');
} catch (error) {
  console.error(`huvm: cannot record the job: ${messageOf(error)}`);
  process.exitCode = 1;
} finally {
  rmSync(folder, { recursive: true, force: true });
}
