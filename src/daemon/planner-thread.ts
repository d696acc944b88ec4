// The other side of planner.ts: an Advisor for each connection.
import { parentPort } from 'node:worker_threads';
import { Advisor } from '../prefetch/advisor.js';
import { encodeTiming } from '../protocol/messages.js';
import { encodePlan } from '../protocol/plan.js';
import { decodeRecords } from '../protocol/records.js';
import type { Outcome, Task } from './planner.js';

const advisors = new Map<number, Advisor>();

function perform(id: number, task: Task): Uint8Array[] {
  const advisor = advisors.get(id) ?? new Advisor();
  advisors.set(id, advisor);
  if ('close' in task) advisors.delete(id);
  if ('records' in task) advisor.observe(decodeRecords(task.records));
  const { plan, timing } = 'resources' in task ? advisor.advise(task.resources) : {};
  return [...(plan ? [encodePlan(plan)] : []), ...(timing === undefined ? [] : [encodeTiming(timing)])];
}

parentPort?.on('message', ({ id, task }: { id: number; task: Task }) => {
  let outcome: Outcome;
  try {
    outcome = { id, messages: perform(id, task) };
  } catch (error) {
    outcome = { id, messages: [], error: (error as Error).stack };
  }
  parentPort?.postMessage(outcome);
});
