// A program that sends a pattern over each path and back, in the way that the hook would, and prints a CopyResult
// for each on a line. It is a process of its own because a faulty path can crash or hang whoever uses it.
import { randomFillSync } from 'node:crypto';
import { writeSync } from 'node:fs';
import { allocatePinned, deviceUuid, loadDriver, startStopwatch, useDevice, type Driver } from '../cuda/driver.js';
import { messageOf } from '../errors.js';
import type { CopyResult, Path } from './copies.js';

const PINNED = 1;
const DEVICE = 1;
const HOST_NUMA = 3;
const HOST_NUMA_ID = 134;
const READ_WRITE = 3;
const SHIFT_BYTES = 256;

const { paths, bytes } = JSON.parse(process.argv[2]) as { paths: Path[]; bytes: number };

type Location = [type: number, id: number];

/** Lends `use` memory at `location` that `users` can reach. */
function withMemory<T>(driver: Driver, location: Location, users: number[], use: (address: number) => T): T {
  const handle = driver.cuMemCreate(bytes, Int32Array.of(PINNED, 0, ...location, 0, 0, 0, 0), 0);
  const address = driver.cuMemAddressReserve(bytes, 0, 0, 0);
  driver.cuMemMap(address, bytes, 0, handle, 0);
  try {
    const access = Int32Array.from(users.flatMap((user) => [DEVICE, user, READ_WRITE]));
    driver.cuMemSetAccess(address, bytes, access, users.length);
    return use(address);
  } finally {
    driver.cuMemUnmap(address, bytes);
    driver.cuMemRelease(handle);
  }
}

function createTester(
  driver: Driver,
): (card: number, donor: number | undefined, serial: number) => Partial<CopyResult> {
  let host: ReturnType<typeof allocatePinned> | undefined;
  const patternBytes = bytes + SHIFT_BYTES * paths.length;
  return (card, donor, serial) => {
    useDevice(driver, card);
    if (!host) randomFillSync(Buffer.from((host = allocatePinned(driver, patternBytes + bytes)).memory));
    // Each path gets another stretch of the pattern, so that what an earlier one left behind cannot pass for it.
    const shift = SHIFT_BYTES * serial;
    const [sent, received] = [host.address + shift, host.address + patternBytes];
    const lap = startStopwatch(driver);
    const copy = (to: number, from: number): number => {
      driver.cuMemcpyAsync(to, from, SHIFT_BYTES, 0);
      lap();
      driver.cuMemcpyAsync(to, from, bytes, 0);
      return Math.round((1000 * bytes) / lap());
    };
    const through = (location: Location, users: number[]): Partial<CopyResult> =>
      withMemory(driver, [DEVICE, card], [card], (near) =>
        withMemory(driver, location, users, (far) =>
          withMemory(driver, [DEVICE, card], [card], (back) => {
            copy(near, sent);
            const rates = { outRate: copy(far, near), inRate: copy(back, far) };
            copy(received, back);
            return rates;
          }),
        ),
      );
    const throughHost = (): Partial<CopyResult> => {
      const location: Location = [HOST_NUMA, Math.max(0, driver.cuDeviceGetAttribute(HOST_NUMA_ID, card) | 0)];
      try {
        withMemory(driver, location, [card], Number);
      } catch (error) {
        const rates = (near: number) => ({ inRate: copy(near, sent), outRate: copy(received, near) });
        return { ...withMemory(driver, [DEVICE, card], [card], rates), pinnedOnly: messageOf(error) };
      }
      return through(location, [card]);
    };
    const rates = donor === undefined ? throughHost() : through([DEVICE, donor], [card, donor]);
    const same = Buffer.from(host.memory, shift, bytes).equals(Buffer.from(host.memory, patternBytes, bytes));
    return same ? { ...rates, verified: true } : { ...rates, error: 'the pattern came back changed' };
  };
}

try {
  const driver = loadDriver();
  const uuids = Array.from({ length: driver.cuDeviceGetCount() }, (_, at) =>
    deviceUuid(driver, driver.cuDeviceGet(at)),
  );
  const test = createTester(driver);
  for (const [serial, path] of paths.entries()) {
    const [card, donor] = [uuids.indexOf(path.gpu), path.donor === undefined ? undefined : uuids.indexOf(path.donor)];
    let outcome: Partial<CopyResult>;
    try {
      outcome = card < 0 || donor === -1 ? { hidden: true } : test(card, donor, serial);
    } catch (error) {
      outcome = { error: messageOf(error) };
    }
    writeSync(1, `${JSON.stringify({ ...path, verified: false, ...outcome })}\n`);
  }
} catch (error) {
  console.error(messageOf(error));
  process.exitCode = 1;
}
