// Damages the message on its input again and again, and has the hook decode and follow each plan that results. An index
// that the decoder should have refused ends it. It prints how many plans were read and how many refused.
#include <cstdio>
#include <iostream>
#include <iterator>

#include "checks/faults/program/dice.h"
#include "plan/follower.cpp"
#include "plan/plan.cpp"

using namespace huvm;

namespace {

std::string damaged(std::string bytes, Dice& dice) {
  for (std::size_t left = 1 + dice.below(3); left > 0; --left) {
    const std::size_t values[] = {0, 1, 127, 255, dice.below(8), dice.below(256)};
    const std::size_t lengths[] = {0, 1, 1, 1, 1, 9};
    bytes.replace(dice.below(bytes.size() + 1), dice.pick(lengths), dice.pick(lengths), dice.pick(values));
  }
  return bytes;
}

bool isInRange(const Plan& plan, const Plan::Op& op, const Card& card) {
  const auto isSlot = [&](std::size_t slot) { return slot < plan.slots.size(); };
  const auto allocatesWell = [&](std::size_t slot) { return plan.slots.at(slot).persistentId == 0; };
  const auto movesWell = [&](const std::vector<Plan::Move>& moves) {
    return std::ranges::all_of(moves, [&](const Plan::Move& move) {
      const Plan::Slot& slot = plan.slots.at(move.slot);
      return slot.frames.at(move.piece) < plan.frames && move.to < kFirstDonor + card.donors.size() &&
             slot.offset + slot.bytes <= slot.pieces * card.frameBytes;
    });
  };
  const Plan::Errands errands = op.errands ? *op.errands : Plan::Errands{};
  return (op.slot == Plan::kNoSlot || allocatesWell(op.slot)) && movesWell(op.moves) &&
         std::ranges::all_of(errands.drops, isSlot) && std::ranges::all_of(errands.remakes, isSlot) &&
         std::ranges::all_of(errands.scratch, allocatesWell, &Plan::Scratch::slot) &&
         std::ranges::all_of(errands.rerunMoves, movesWell);
}

}  // namespace

int main() {
  const std::string good(std::istreambuf_iterator<char>(std::cin), {});
  Card card{};
  card.frameBytes = kPageBytes;
  card.donors.resize(2);
  Dice dice(1);
  int read = 0;
  int refused = 0;
  while (read + refused < 30'000) {
    const std::string bytes = damaged(good, dice);
    try {
      Reader reader(bytes);
      Follower follower(Plan::decode(reader, card));
      const Plan& plan = follower.plan();
      for (const Plan::Op& op : plan.ops) {
        const auto progress = follower.see(op.sighting);
        if (!isInRange(plan, op, card) || (progress && *progress >= plan.ops.size())) return 1;
      }
      ++read;
    } catch (const ProtocolError&) {
      ++refused;
    }
  }
  std::printf("[%d, %d]", read, refused);
}
