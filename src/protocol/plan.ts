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

/** Where one block of the step lives. It is cut into pieces at the edges of frames, and piece `i` is in `frames[i]`. */
export interface Slot {
  /** The id of a block that outlives the step, or 0 for one that the step allocates. */
  persistentId: number;
  bytes: number;
  /** How far into its first frame the block starts. */
  offset: number;
  frames: number[];
}

export type Op =
  | { type: 'alloc'; bytes: number; slot: number | undefined }
  /** `anchor` is the oldest allocation below `anchorsBelow` that the launch names, or 0. Its moves start before it. */
  | { type: 'launch'; kernel: number; anchor: number; moves: Move[] };

/** Copies a piece to `to`, from wherever it is. */
export interface Move {
  slot: number;
  piece: number;
  to: Place;
}

/** native/uvm_hooks/plan/plan.cpp reads this. */
export function encodePlan(plan: Plan): Buffer {
  const writer = new Writer().number(Tag.plan, plan.id, plan.anchorsBelow);
  writer.list(plan.slots, (slot) =>
    writer.number(slot.persistentId, slot.bytes, slot.offset).list(slot.frames, (frame) => writer.number(frame)),
  );
  writer.list(plan.ops, (op) =>
    op.type === 'alloc'
      ? writer.number(0, op.bytes, (op.slot ?? -1) + 1)
      : writer.number(1, op.kernel, op.anchor).list(op.moves, (move) => writer.number(move.slot, move.piece, move.to)),
  );
  return writer.finish();
}
