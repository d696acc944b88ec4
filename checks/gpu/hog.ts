// A program that takes all of the card but the bytes in its argument, says so, and holds on until its input ends.
import { loadDriver, useDevice } from '../../src/cuda/driver.js';

const driver = loadDriver();
useDevice(driver, 0);
driver.cuMemAlloc_v2(driver.cuMemGetInfo_v2(new BigUint64Array(1)) - Number(process.argv[2]));
console.log('holding');
process.stdin.resume();
