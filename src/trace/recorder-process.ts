import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { spawnBackground } from '../background.js';
import { UserError } from '../errors.js';
import { script } from '../paths.js';
import { checkWritable } from './output.js';

export interface RecorderOptions {
  record?: string;
  timeline?: string;
  /** The recorder ends once this process has, and all hooks have hung up. */
  jobPid: number;
}

/** Starts the process that writes a job's trace and timeline. Returns the variables for the job. */
export async function startRecorder({ record, timeline, jobPid }: RecorderOptions): Promise<Record<string, string>> {
  const [recordPath, timelinePath] = [record, timeline].map((file) =>
    file === undefined ? file : checkWritable(file),
  );
  if (recordPath === timelinePath) throw new UserError('--record and --timeline name the same file');
  const options: RecorderOptions = { record: recordPath, timeline: timelinePath, jobPid };
  const { stdio } = await spawnBackground([script('src/trace/recorder-main.js'), JSON.stringify(options)], {
    stdio: ['ignore', 'ignore', 'inherit', 'pipe'],
  });
  const socket = await text(stdio[3] as Readable);
  if (socket === '') throw new UserError('the recorder did not start');
  return { HUVM_RECORDER: socket, HUVM_RECORDER_TIMED: '1' };
}
