// `npm run check:chaos`: seeded runs of jobs that come, go, stop and die, on an emulated machine.
import { sweep } from '../support/sweep.js';
import { buildJob } from './job.js';
import { Playground } from './playground.js';

await sweep({
  name: 'chaos',
  description: 'Fails on a wrong byte, a failed job, a deadlock, or memory left held.',
  machines: 4,
  build: buildJob,
  open: (options) => new Playground(options),
});
