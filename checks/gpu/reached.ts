// What huvm has reached on real cards. A figure that is here is held to that instead of to its goal, so that a failed
// check means a regression.
import { atLeast, atMost, type Finding, withGoal } from '../support/findings.js';

/** How much worse a figure may be in another run, or on another card of the kind. */
const NOISE = 0.05;
/** The same for a job that waits for the CPU, whose speed depends on the host. */
const HOST_NOISE = 0.25;
const GPU_BOUND_JOBS = ['resnet101', 'vgg16', 'gpt2', 'llama', 'finetune', 'geometric mean'];

/** For each measure, by the name of the run or the job. */
const REACHED = {
  'share of native speed': {
    'resnet101:1.5:remake': 0.95,
    'resnet101:2:remake': 0.88,
    'resnet101:3:remake': 0.85,
    'gpt2:1.5:remake': 0.88,
    'gpt2:2:remake': 0.79,
    'gpt2:3:remake': 0.72,
    'llama:1.5:remake': 0.92,
    'llama:2:remake': 0.66,
    'llama:3:remake': 0.31,
    'vit:1.5:remake': 0.74,
    'vgg16:1.5:remake': 0.77,

    'resnet101:1.5:loopback': 0.93,
    'vgg16:1.5:loopback': 0.94,
    'gpt2:1.5:loopback': 0.92,
    'llama:1.5:loopback': 0.93,
    'bert:1.5:loopback': 0.92,

    'lora:1.1:remake': 0.9,
    ...jobShares('lora', 0.99, 0.81, 0.91),
    ...jobShares('bert', 1, 0.8, 0.89),
    ...jobShares('maskrcnn', 0.87, 0.83, 0.83),
    ...jobShares('convnext', 0.85, 0.66, 0.64),
    ...jobShares('rollouts', 0.89, 0.75, 0.77),
    ...jobShares('mixtral-loop', 0.77, 0.43, 0.46),
    ...jobShares('mixtral-grouped', 0.89, 0.48, 0.67),
    ...jobShares('finetune', 0.99, 0.67, 0.94),
    ...jobShares('fsdp', 0.83, 0.44, 0.75),
    ...jobShares('gpt-compiled', 1, 0.89, 0.89),
    ...jobShares('generate', 0.63, 0.21, 0.42),
  },
  'step / bound': {
    resnet101: 1.2,
    vgg16: 1.46,
    gpt2: 1.48,
    llama: 2.41,
    bert: 1.74,
    'geometric mean': 1.61,
    generate: 1.76,
  },
  'step / that with no setting': {
    'gpt-compiled:1.5:remake:keep': 2.33,
    'lora:1.5:remake:keep': 2.97,
    'lora:1.5:remake:expandable=shell': 2.97,
    'lora:1.5:remake:expandable=before-import': 2.74,
  },
  'mapping calls a step': { 'llama:3:remake': 66 },
  'points between estimate and measure': { 'vgg16:1.5:remake': 10.3 },
  'error of the emulated slowdown': {
    'mixtral-loop': 0.37,
    'mixtral-grouped': 0.3,
    fsdp: 0.22,
    generate: 0.2,
  },
} satisfies Record<string, Record<string, number>>;

function jobShares(job: string, fits: number, host: number, peer: number): Record<string, number> {
  return { [`${job}:fits:remake`]: fits, [`${job}:1.5:remake`]: host, [`${job}:1.5:remake:loopback`]: peer };
}

/** A figure that has not been reached is held to its goal. A share's goal of 0 is none. */
export function judged(measure: keyof typeof REACHED, name: string, value: number, goal: number): Finding {
  const what = `${name}: ${measure}`;
  const [hold, worse] = measure === 'share of native speed' ? [atLeast, -1] : [atMost, 1];
  const figures: Partial<Record<string, number>> = REACHED[measure];
  const reached = figures[name];
  if (reached === undefined) return hold(what, value, goal);
  const noise = GPU_BOUND_JOBS.includes(name.split(':')[0]) ? NOISE : HOST_NOISE;
  const finding = hold(what, value, reached * (1 + worse * noise));
  return goal === 0 && hold === atLeast ? finding : withGoal(finding, hold(what, value, goal));
}
