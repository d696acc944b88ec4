import { Tag } from './messages.js';
import type { Place } from './records.js';
import { Writer } from './wire.js';

/** For a repeating sequence of launches: each block's frames, and when and where it leaves and returns. */
export interface Plan {
  id: number;
  /** Allocations with lower ids were made before the step and outlive it. The hook steers by the ones a launch names. */
  anchorsBelow: number;
  slots: Slot[];
  /** The step's allocations and launches, in order. */
  ops: Op[];
}

/**
 * Where one block of the step lives. It is cut into pieces at the edges of frames, and piece `i` is in `frames[i]`.
 * Those past the end of that list are used in place, in host memory.
 */
export interface Slot {
  /** The id of a block that outlives the step, or 0 for one that the step allocates. */
  persistentId: number;
  bytes: number;
  /** How far into its first frame the block starts. */
  offset: number;
  frames: number[];
  /** Whether the hook is to remember the launches that write to its blocks, so that it can make those again. */
  hasRecipe?: boolean;
}

/** One that `isOptional` is in some steps only. */
export type Op = { isOptional?: boolean } &
  /** The steps that were seen asked for sizes from `leastBytes` to `bytes`. */
  (
    | { type: 'alloc'; leastBytes?: number; bytes: number; slot: number | undefined }
    /** `anchor` is the oldest allocation below `anchorsBelow` that the launch names, or 0. Its errands and then its moves come before it. */
    | { type: 'launch'; kernel: number; anchor: number; errands?: Errands; moves: Move[] }
  );

/** The hook drops some slots' blocks, and then remakes some in one batch. It refuses what it cannot see to be safe. */
export interface Errands {
  drops: number[];
  remakes: number[];
  /** Where the batch puts what it writes in place of another slot's block. */
  scratch: { of: number; slot: number }[];
  /** For each launch that the batch runs again, the moves to start before it. */
  rerunMoves: Move[][];
}

/** Copies a piece to `to`, from wherever it is. */
export interface Move {
  slot: number;
  piece: number;
  to: Place;
}

/** native/uvm_hooks/plan/plan.cpp reads this. */
export function encodePlan(plan: Plan): Buffer {
  const writer = new Writer().number(Tag.plan, plan.id, plan.anchorsBelow);
  const writeNumbers = (numbers: number[]): Writer => writer.list(numbers, (each) => writer.number(each));
  const writeMoves = (moves: Move[]): Writer =>
    writer.list(moves, ({ slot, piece, to }) => writer.number(slot, piece, to));
  writer.list(plan.slots, ({ persistentId, bytes, offset, hasRecipe = false, frames }) => {
    writer.number(persistentId, bytes, offset, Number(hasRecipe));
    writeNumbers(frames);
  });
  writer.list(plan.ops, (op) => {
    writer.number(Number(op.type === 'launch'), Number(op.isOptional === true));
    if (op.type === 'alloc') return writer.number(op.leastBytes ?? op.bytes, op.bytes, (op.slot ?? -1) + 1);
    writer.number(op.kernel, op.anchor, Number(op.errands !== undefined));
    if (op.errands) {
      [op.errands.drops, op.errands.remakes].forEach(writeNumbers);
      writer
        .list(op.errands.scratch, ({ of, slot }) => writer.number(of, slot))
        .list(op.errands.rerunMoves, writeMoves);
    }
    return writeMoves(op.moves);
  });
  return writer.finish();
}
