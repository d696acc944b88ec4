#include "plan/plan.h"

#include <algorithm>

#include "base/sizes.h"

namespace huvm {
namespace {

constexpr std::size_t kMaxFrames = std::size_t{1} << 20;
/// A few bytes of a plan can ask for any number of pieces, and each takes memory and addresses.
constexpr std::size_t kMaxPieces = std::size_t{1} << 14;

Plan::Slot decodeSlot(Reader& reader, std::size_t frameBytes) {
  Plan::Slot slot{
      reader.number(), reader.below(kMaxFrames * frameBytes), reader.below(frameBytes), reader.below(2) != 0, {}, 0};
  slot.pieces = roundUp(slot.offset + slot.bytes, frameBytes) / frameBytes;
  slot.frames.resize(reader.count());
  for (std::size_t& frame : slot.frames) frame = reader.below(kMaxFrames);
  const bool aligned = slot.bytes > 0 && slot.bytes % kGrainBytes == 0 && slot.offset % kGrainBytes == 0;
  if (!aligned || slot.frames.size() > slot.pieces || slot.pieces > kMaxPieces) {
    throw ProtocolError{"a slot of the plan does not match its frames"};
  }
  return slot;
}

std::size_t requireTransient(std::size_t slot, const std::vector<Plan::Slot>& slots) {
  if (slot != Plan::kNoSlot && slots[slot].persistentId != 0) {
    throw ProtocolError{"the plan allocates into a persistent slot"};
  }
  return slot;
}

std::vector<Plan::Move> decodeMoves(Reader& reader, const std::vector<Plan::Slot>& slots, std::size_t places) {
  std::vector<Plan::Move> moves(reader.count());
  for (Plan::Move& move : moves) {
    move.slot = reader.below(slots.size());
    move.piece = reader.below(slots[move.slot].frames.size());
    move.to = static_cast<Place>(reader.below(places));
  }
  return moves;
}

Plan::Errands decodeErrands(Reader& reader, const std::vector<Plan::Slot>& slots, std::size_t places) {
  Plan::Errands errands;
  for (std::vector<std::size_t>* list : {&errands.drops, &errands.remakes}) {
    list->resize(reader.count());
    for (std::size_t& slot : *list) slot = reader.below(slots.size());
  }
  errands.scratch.resize(reader.count());
  for (Plan::Scratch& scratch : errands.scratch) {
    scratch = {reader.below(slots.size()), requireTransient(reader.below(slots.size()), slots)};
  }
  errands.rerunMoves.resize(reader.count());
  for (std::vector<Plan::Move>& moves : errands.rerunMoves) moves = decodeMoves(reader, slots, places);
  return errands;
}

Plan::Op decodeOp(Reader& reader, const std::vector<Plan::Slot>& slots, std::size_t places) {
  const bool isLaunch = reader.below(2) != 0;
  const bool isOptional = reader.below(2) != 0;
  if (!isLaunch) {
    const std::size_t leastBytes = reader.number();
    return {{false, reader.number(), 0},
            isOptional,
            leastBytes,
            requireTransient(reader.below(slots.size() + 1) - 1, slots)};
  }
  Plan::Op op{{true, reader.number(), reader.number()}, isOptional};
  if (reader.below(2) != 0) op.errands = std::make_unique<Plan::Errands>(decodeErrands(reader, slots, places));
  op.moves = decodeMoves(reader, slots, places);
  return op;
}

}  // namespace

Plan Plan::decode(Reader& reader, const Card& card) {
  Plan plan{reader.number(), reader.number(), {}, {}, 0};
  for (std::size_t left = reader.count(); left > 0; --left) {
    plan.slots.push_back(decodeSlot(reader, card.frameBytes));
    for (const std::size_t frame : plan.slots.back().frames) plan.frames = std::max(plan.frames, frame + 1);
  }
  for (std::size_t left = reader.count(); left > 0; --left) {
    plan.ops.push_back(decodeOp(reader, plan.slots, kFirstDonor + card.donors.size()));
  }
  if (plan.ops.empty()) throw ProtocolError{"the plan is empty"};
  return plan;
}

}  // namespace huvm
