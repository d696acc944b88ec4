// Planning runs in worker threads, so that a long plan delays no lease and no scrape.
import { availableParallelism } from 'node:os';
import { Worker } from 'node:worker_threads';
import type { Resources } from '../pager/resources.js';
import { script } from '../paths.js';
import { MiB } from '../sizes.js';

export type Task = { records: Uint8Array } | { resources: Resources } | { close: true };

/** There is one for each task, in order. `messages` are for the hook. */
export interface Outcome {
  id: number;
  messages: Uint8Array[];
  error?: string;
}

const MAX_THREADS = Math.min(4, availableParallelism());
/** A thread that has had no job for this long gives its memory back. */
const IDLE_MS = 10_000;
const MAX_QUEUED_TASKS = 1024;
const MAX_QUEUED_BYTES = 16 * MiB;

interface Thread {
  worker: Worker;
  planners: Map<number, Planner>;
  retirement?: NodeJS.Timeout;
}

const threads = new Set<Thread>();
let lastId = 0;

function leastBusyThread(): Thread {
  const [least] = [...threads].sort((a, b) => a.planners.size - b.planners.size);
  if (least?.planners.size === 0 || threads.size === MAX_THREADS) return least;
  const thread: Thread = { worker: new Worker(script('src/daemon/planner-thread.js')), planners: new Map() };
  thread.worker.on('message', (outcome: Outcome) => thread.planners.get(outcome.id)?.settle(outcome));
  thread.worker.on('error', (error) => {
    threads.delete(thread);
    for (const [id, planner] of thread.planners) planner.settle({ id, messages: [], error: error.message });
  });
  threads.add(thread);
  return thread;
}

/** One connection's Advisor. After a failure it does nothing more, and the job pages by itself. */
export class Planner {
  private readonly id = ++lastId;
  private readonly thread = leastBusyThread();
  /** The size of each task that is not done yet. */
  private queue: number[] = [];
  private queuedBytes = 0;
  private wake = (): void => {};

  constructor(
    private readonly send: (message: Uint8Array) => void,
    private readonly onFailure: (reason: string) => void,
  ) {
    this.thread.planners.set(this.id, this);
    clearTimeout(this.thread.retirement);
  }

  /** Returns when there is room for the next task. */
  async submit(task: Task): Promise<void> {
    if (!this.thread.planners.has(this.id)) return;
    const bytes = 'records' in task ? task.records.length : 0;
    this.queue.push(bytes);
    this.queuedBytes += bytes;
    this.thread.worker.postMessage({ id: this.id, task });
    await this.until(() => this.queue.length < MAX_QUEUED_TASKS && this.queuedBytes < MAX_QUEUED_BYTES);
  }

  /** Returns when every task has been done and answered. */
  drain(): Promise<void> {
    return this.until(() => this.queue.length === 0);
  }

  settle({ messages, error }: Outcome): void {
    this.queuedBytes -= this.queue.shift() ?? 0;
    messages.forEach(this.send);
    if (error !== undefined) {
      this.close();
      this.onFailure(error);
    }
    this.wake();
  }

  close(): void {
    [this.queue, this.queuedBytes] = [[], 0];
    const { id, thread } = this;
    if (!thread.planners.delete(id)) return;
    thread.worker.postMessage({ id, task: { close: true } });
    if (thread.planners.size > 0) return;
    thread.retirement = setTimeout(() => {
      threads.delete(thread);
      void thread.worker.terminate();
    }, IDLE_MS);
  }

  private async until(done: () => boolean): Promise<void> {
    while (!done()) await new Promise<void>((resolve) => (this.wake = resolve));
  }
}
