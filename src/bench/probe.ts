// A program that prints a Card, as JSON: the first GPU, with the measured rate of its link to the host.
import { allocatePinned, deviceName, deviceUuid, loadDriver, startStopwatch, useDevice } from '../cuda/driver.js';
import { messageOf } from '../errors.js';
import { MiB } from '../sizes.js';
import type { Card } from './card.js';

const COPY_BYTES = 256 * MiB;
const TRIES = 4;

function probe(): Card {
  const driver = loadDriver();
  const device = useDevice(driver, 0);
  const freeBytes = driver.cuMemGetInfo_v2(new BigUint64Array(1));
  const [card, host] = [driver.cuMemAlloc_v2(COPY_BYTES), allocatePinned(driver, COPY_BYTES).address];
  const lap = startStopwatch(driver);
  const bestRate = (to: number, from: number): number => {
    const times = Array.from({ length: TRIES }, () => {
      lap();
      driver.cuMemcpyAsync(to, from, COPY_BYTES, 0);
      return lap();
    });
    return Math.round((1000 * COPY_BYTES) / Math.min(...times));
  };
  // A bound must not be beatable, so it takes the faster direction.
  const hostRate = Math.max(bestRate(card, host), bestRate(host, card));
  return { name: deviceName(driver, device), uuid: deviceUuid(driver, device), freeBytes, hostRate };
}

try {
  console.log(JSON.stringify(probe()));
} catch (error) {
  console.error(messageOf(error));
  process.exitCode = 1;
}
