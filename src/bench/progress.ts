import { SingleBar } from 'cli-progress';

/** Shows on stderr how far `work` has come: a bar on a terminal, and a line now and then in a log. */
export async function withProgress<T>(work: (onProgress: (share: number) => void) => Promise<T>): Promise<T> {
  const bar = new SingleBar({
    format: '[{bar}] {percentage}%, {duration_formatted}',
    clearOnComplete: true,
    linewrap: true,
    noTTYOutput: true,
    notTTYSchedule: 5000,
  });
  bar.start(1, 0);
  try {
    return await work((share) => {
      bar.update(share);
    });
  } finally {
    bar.stop();
  }
}
