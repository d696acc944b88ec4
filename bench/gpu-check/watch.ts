import type { Nvml } from '../../src/peer/nvml.js';

const POLL_MS = 200;

/** Watches a GPU until the result is called, which gives the most that its use has grown by, as NVML reports it. */
export function watchCard(nvml: Nvml, uuid: string): () => number {
  const index = nvml.devices.findIndex((device) => device.uuid === uuid);
  const freeBytes = (): number => nvml.usage(index)?.freeBytes ?? NaN;
  const before = freeBytes();
  let least = before;
  const timer = setInterval(() => (least = Math.min(least, freeBytes() || least)), POLL_MS);
  return () => {
    clearInterval(timer);
    return before - least;
  };
}
