#include "plan/plan.h"

#include <algorithm>

#include "base/sizes.h"

namespace huvm {
namespace {

constexpr std::size_t kMaxFrames = std::size_t{1} << 20;

Plan::Slot decodeSlot(Reader& reader, std::size_t frameBytes) {
  Plan::Slot slot{reader.number(), reader.below(kMaxFrames * frameBytes), reader.below(frameBytes), {}};
  slot.frames.resize(reader.count());
  for (std::size_t& frame : slot.frames) frame = reader.below(kMaxFrames);
  const bool aligned = slot.bytes > 0 && slot.bytes % kGrainBytes == 0 && slot.offset % kGrainBytes == 0;
  if (!aligned || slot.frames.size() * frameBytes != roundUp(slot.offset + slot.bytes, frameBytes)) {
    throw ProtocolError{"a slot of the plan does not match its frames"};
  }
  return slot;
}

Plan::Op decodeOp(Reader& reader, const std::vector<Plan::Slot>& slots, std::size_t places) {
  if (reader.below(2) == 0) {
    Plan::Op op{{false, reader.number(), 0}, reader.below(slots.size() + 1) - 1};
    if (op.slot != Plan::kNoSlot && slots[op.slot].persistentId != 0) {
      throw ProtocolError{"the plan allocates into a persistent slot"};
    }
    return op;
  }
  Plan::Op op{{true, reader.number(), reader.number()}};
  op.moves.resize(reader.count());
  for (Plan::Move& move : op.moves) {
    move.slot = reader.below(slots.size());
    move.piece = reader.below(slots[move.slot].frames.size());
    move.to = static_cast<Place>(reader.below(places));
  }
  return op;
}

}  // namespace

Plan Plan::decode(Reader& reader, const Card& card) {
  Plan plan{reader.number(), reader.number(), {}, {}, 0};
  for (std::size_t left = reader.count(); left > 0; --left) {
    plan.slots.push_back(decodeSlot(reader, card.frameBytes));
    plan.frames = std::max(plan.frames, std::ranges::max(plan.slots.back().frames) + 1);
  }
  for (std::size_t left = reader.count(); left > 0; --left) {
    plan.ops.push_back(decodeOp(reader, plan.slots, kFirstDonor + card.donors.size()));
  }
  if (plan.ops.empty()) throw ProtocolError{"the plan is empty"};
  return plan;
}

}  // namespace huvm
