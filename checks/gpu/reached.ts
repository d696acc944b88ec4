// What huvm has reached on real cards. A figure that is here is held to that instead of to its goal, so that a failed
// check means a regression. A run that is worse, but within the margin, is no reason to change a figure.
import { atLeast, atMost, type Finding, withGoal } from '../support/findings.js';

/** How much worse a figure may be in another run, or on another card of the kind. */
const NOISE = 0.05;
/** The same for a job that waits for the CPU, whose speed depends on the host. */
const HOST_NOISE = 0.25;
/** These lose more than 5% to the hook even with no pressure. */
const CPU_BOUND_JOBS = ['maskrcnn', 'convnext', 'rollouts', 'mixtral-loop', 'mixtral-grouped', 'fsdp', 'generate'];

/** For each measure, by the name of the run or the job. */
const REACHED = {
  'share of native speed': {
    'resnet101:1.5:remake': 0.95,
    'resnet101:2:remake': 0.91,
    'resnet101:3:remake': 0.86,
    'gpt2:1.5:remake': 0.88,
    'gpt2:2:remake': 0.79,
    'gpt2:3:remake': 0.72,
    'llama:1.5:remake': 0.92,
    'llama:2:remake': 0.69,
    'llama:3:remake': 0.32,
    'vit:1.5:remake': 0.91,
    'vit:2:remake': 0.84,
    'vgg16:1.5:remake': 0.77,
    'vgg16:2:remake': 0.46,

    'resnet101:1.5:loopback': 0.93,
    'vgg16:1.5:loopback': 0.94,
    'gpt2:1.5:loopback': 0.92,
    'llama:1.5:loopback': 0.93,
    'bert:1.5:loopback': 0.92,

    'lora:1.1:remake': 0.85,
    ...pagedShares('lora', 0.81, 0.85),
    ...pagedShares('bert', 0.8, 0.75),
    ...pagedShares('maskrcnn', 0.83, 0.83),
    ...pagedShares('convnext', 0.66, 0.64),
    ...pagedShares('rollouts', 0.75, 0.77),
    ...pagedShares('mixtral-loop', 0.43, 0.46),
    ...pagedShares('mixtral-grouped', 0.48, 0.67),
    ...pagedShares('finetune', 0.7, 0.95),
    ...pagedShares('fsdp', 0.32, 0.55),
    ...pagedShares('gpt-compiled', 0.89, 0.89),
    ...pagedShares('generate', 0.21, 0.42),

    // With no pressure the other jobs meet the goal, and a margin would hide more than the goal allows them to lose.
    'bert:fits:remake': 0.96,
    'maskrcnn:fits:remake': 0.87,
    'convnext:fits:remake': 0.85,
    'rollouts:fits:remake': 0.89,
    'mixtral-loop:fits:remake': 0.77,
    'mixtral-grouped:fits:remake': 0.89,
    'fsdp:fits:remake': 0.83,
    'generate:fits:remake': 0.63,
  },
  'step / bound': {
    resnet101: 1.2,
    vgg16: 1.3,
    gpt2: 1.4,
    llama: 2.15,
    bert: 2.85,
    'geometric mean': 1.61,
    generate: 1.53,
  },
  'step / that with no setting': {
    'gpt-compiled:1.5:remake:keep': 2.54,
    'lora:1.5:remake:keep': 2.82,
    'lora:1.5:remake:expandable=shell': 2.85,
    'lora:1.5:remake:expandable=before-import': 2.74,
  },
  'mapping calls a step': { 'llama:3:remake': 66 },
  'points between estimate and measure': { 'vgg16:1.5:remake': 10.3 },
  'error of the emulated slowdown': {
    'mixtral-loop': 0.37,
    'mixtral-grouped': 0.3,
    convnext: 0.36,
    rollouts: 0.33,
    fsdp: 0.37,
    generate: 0.2,
  },
} satisfies Record<string, Record<string, number>>;

function pagedShares(job: string, host: number, peer: number): Record<string, number> {
  return { [`${job}:1.5:remake`]: host, [`${job}:1.5:remake:loopback`]: peer };
}

/** A figure that is not listed is held to its goal. A share's goal of 0 is none. */
export function judged(measure: keyof typeof REACHED, name: string, value: number, goal: number): Finding {
  const what = `${name}: ${measure}`;
  const [hold, worse] = measure === 'share of native speed' ? [atLeast, -1] : [atMost, 1];
  const figures: Partial<Record<string, number>> = REACHED[measure];
  const reached = figures[name];
  if (reached === undefined) return hold(what, value, goal);
  const noise = CPU_BOUND_JOBS.includes(name.split(':')[0]) ? HOST_NOISE : NOISE;
  const finding = hold(what, value, reached * (1 + worse * noise));
  return goal === 0 && hold === atLeast ? finding : withGoal(finding, hold(what, value, goal));
}
