import type { Move, Op, Plan } from '../protocol/plan.js';
import type { Cycle } from './cycle.js';
import type { Layout } from './planner.js';

/** Puts a layout into the hook's terms. Slot `i` is block `i`, but the first life of a segment stands for all of them. */
export function toPlan(id: number, cycle: Cycle, { placements, moves, choice }: Layout): Plan {
  const { blocks } = choice?.step ?? cycle;
  const slotOf = (block: number): number => blocks[block].segment ?? block;
  const slotMoves = moves.map((ofLaunch) => ofLaunch.map((move): Move => ({ ...move, slot: slotOf(move.slot) })));
  const withRecipe = new Set([...(choice?.withRecipe ?? [])].map(slotOf));
  let launch = -1;
  return {
    id,
    anchorsBelow: cycle.anchorsBelow,
    slots: blocks.map(({ bytes }, index) => ({
      persistentId: cycle.persistentIds.at(index) ?? 0,
      // The layout's block lacks the pieces that are used in place.
      bytes: cycle.blocks.at(index)?.bytes ?? bytes,
      hasRecipe: withRecipe.has(index),
      ...placements[index],
    })),
    ops: cycle.ops.map((op): Op => {
      if (op.type !== 'launch') return op;
      launch++;
      const [time, planned] = [choice?.times[launch] ?? launch, choice?.errands[launch]];
      const errands = planned && {
        drops: planned.drops.map(slotOf),
        remakes: planned.remakes.map(slotOf),
        scratch: planned.scratch,
        rerunMoves: slotMoves.slice(time - planned.reruns, time),
      };
      return { ...op, errands, moves: slotMoves[time] };
    }),
  };
}
