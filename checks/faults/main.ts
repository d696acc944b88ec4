// `npm run check:faults`: random programs under the real hook and daemon, while all that can go wrong does.
import { compile } from '../support/compile.js';
import { sweep } from '../support/sweep.js';
import { PROGRAM, Rig } from './rig.js';

await sweep({
  name: 'faults',
  description: 'Fails on a wrong byte, a crash, a deadlock, or a call that keeps failing.',
  machines: 2,
  build: (folder) => compile(PROGRAM, folder),
  open: (options) => new Rig(options),
});
