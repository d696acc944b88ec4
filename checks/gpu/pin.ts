// A program that prints how many bytes a second the driver pins, in the way that the hook has it do.
import { loadDriver, useDevice } from '../../src/cuda/driver.js';
import { MiB } from '../../src/sizes.js';

const CHUNK_BYTES = 256 * MiB;
const CHUNKS = 8;
const [PINNED, DEVICE, HOST_NUMA, READ_WRITE] = [1, 1, 3, 3];

const driver = loadDriver();
const device = useDevice(driver, 0);
const start = performance.now();
for (let chunk = 0; chunk < CHUNKS; chunk++) {
  const handle = driver.cuMemCreate(CHUNK_BYTES, Int32Array.of(PINNED, 0, HOST_NUMA, 0, 0, 0, 0, 0), 0);
  const address = driver.cuMemAddressReserve(CHUNK_BYTES, 0, 0, 0);
  driver.cuMemMap(address, CHUNK_BYTES, 0, handle, 0);
  driver.cuMemSetAccess(address, CHUNK_BYTES, Int32Array.of(DEVICE, device, READ_WRITE), 1);
}
console.log(Math.round((1000 * CHUNKS * CHUNK_BYTES) / (performance.now() - start)));
