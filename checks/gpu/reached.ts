// The figures of docs/benchmarks.md that fall short of their goals. A check holds each to what was reached.
import { atLeast, atMost, type Finding, note, withGoal } from '../support/findings.js';

/** How much worse a figure may be in another run, or on another card of the kind. */
const NOISE = 0.05;

const STEP_OVER_BOUND: Record<string, number> = {
  resnet101: 1.2,
  vgg16: 1.46,
  gpt2: 1.48,
  llama: 2.41,
  bert: 1.74,
  'geometric mean': 1.61,
};
const SHARE_WITH_PEER: Record<string, number> = {
  resnet101: 0.933,
  vgg16: 0.943,
  gpt2: 0.917,
  llama: 0.931,
  bert: 0.915,
};

/** A job that has no published figure is only reported. */
export function stepOverBound(name: string, value: number, goal: number): Finding {
  const what = `${name}: step / bound`;
  const finding =
    name in STEP_OVER_BOUND ? atMost(what, value, STEP_OVER_BOUND[name] * (1 + NOISE)) : note(what, value);
  return withGoal(finding, atMost(what, value, goal));
}

export function shareWithPeer(job: string, value: number, goal: number): Finding {
  const what = `${job}: share of native speed`;
  const finding = job in SHARE_WITH_PEER ? atLeast(what, value, SHARE_WITH_PEER[job] * (1 - NOISE)) : note(what, value);
  return withGoal(finding, atLeast(what, value, goal));
}
