// containers NAME: holds one of the hook's containers against a plain model of it, with seeded operations.
#include <cstdio>
#include <cstring>
#include <map>
#include <memory>
#include <numeric>
#include <set>
#include <string>
#include <thread>

#include "base/driver.cpp"
#include "base/flat_map.h"
#include "base/heap.h"
#include "base/ledger.h"
#include "base/lock.cpp"
#include "base/log.cpp"
#include "checks/faults/program/dice.h"
#include "transfer/extents.cpp"
#include "transfer/stream.cpp"

using namespace huvm;

const bool huvm::kAudited = true;

#define EXPECT(condition) ensure(condition, #condition)

namespace {

void flatMap() {
  Dice dice(1);
  FlatMap<std::size_t, std::unique_ptr<std::size_t>> map;
  std::map<std::size_t, std::size_t> model;
  for (std::size_t turn = 0; turn < 40'000; ++turn) {
    // It grows and empties by turns, so that runs split and vanish.
    const bool grows = turn / 5000 % 2 == 0;
    const std::size_t key = dice.below(2000);
    if (grows && model.emplace(key, turn).second) map.insert(key, std::make_unique<std::size_t>(turn));
    if (const auto next = model.lower_bound(key); (!grows || turn % 3 == 0) && next != model.end()) {
      map.erase(next->first);
      model.erase(next);
    }
    const std::size_t probe = dice.below(2000);
    const auto [before, after] = map.around(probe);
    const auto above = model.upper_bound(probe);
    EXPECT(above == model.end() ? after == nullptr : after != nullptr && *after->second == above->second);
    EXPECT(above == model.begin() ? before == nullptr : before != nullptr && before->first == std::prev(above)->first);
    if (turn % 500 != 0 || model.empty()) continue;
    auto expected = model.begin();
    map.forEach([&](const auto& value) { EXPECT(*value == expected++->second); });
    EXPECT(expected == model.end() && map.back().first == model.rbegin()->first);
  }
}

void shortList() {
  ShortList<int, 3> list;
  std::vector<int> model;
  for (int item = 0; item < 10; ++item) {
    const ShortList<int, 3> copy = list;
    EXPECT(list.empty() == model.empty());
    list.push_back(item);
    EXPECT(std::ranges::equal(copy, model));
    model.push_back(item);
    EXPECT(std::ranges::equal(list, model));
  }
}

void heap() {
  static Heap heap;
  int foreign = 0;
  EXPECT(!heap.give(&foreign) && heap.take(2 * kKiB + 1) == nullptr);
  const auto churn = [](char mark) {
    Dice dice(mark);
    std::vector<std::pair<char*, std::size_t>> held(200);
    for (int turn = 0; turn < 20'000; ++turn) {
      auto& [cell, bytes] = dice.pick(held);
      if (cell != nullptr) EXPECT(std::string(cell, bytes) == std::string(bytes, mark) && heap.give(cell));
      // While another thread takes a cell, this one is refused.
      bytes = dice.below(2 * kKiB + 1);
      while ((cell = static_cast<char*>(heap.take(bytes))) == nullptr) std::this_thread::yield();
      EXPECT(reinterpret_cast<std::uintptr_t>(cell) % alignof(std::max_align_t) == 0);
      std::memset(cell, mark, bytes);
    }
  };
  { const std::jthread one(churn, 1), other(churn, 2), third(churn, 3); }
  // Once it is full it refuses, and serves again what comes back.
  void* last = nullptr;
  std::size_t cells = 0;
  while (void* cell = heap.take(2 * kKiB)) last = cell, ++cells;
  EXPECT(cells > 25'000 && cells <= 32'768 && heap.give(last) && heap.take(2 * kKiB) == last);
}

void extents() {
  constexpr std::size_t kBase = 4096, kBytes = 1000;
  Dice dice(1);
  Extents spare;
  spare.give({kBase, kBytes});
  std::vector<Extent> held;
  std::string taken(kBytes, '.');
  const auto mark = [&](Extent extent, char from, char to) {
    EXPECT(taken.substr(extent.address - kBase, extent.bytes) == std::string(extent.bytes, from));
    taken.replace(extent.address - kBase, extent.bytes, extent.bytes, to);
  };
  for (int turn = 0; turn < 20'000; ++turn) {
    const std::size_t bytes = 1 + dice.below(60);
    const std::size_t before = held.size();
    if (dice.below(2) == 0 && !held.empty()) {
      std::swap(dice.pick(held), held.back());
      mark(held.back(), '#', '.');
      spare.give(held.back());
      held.pop_back();
    } else if (dice.below(4) == 0 && spare.spareBytes() >= bytes) {
      std::ranges::copy(spare.takeScattered(bytes), std::back_inserter(held));
    } else if (const auto address = spare.take(bytes)) {
      held.push_back({*address, bytes});
    } else {
      EXPECT(taken.find(std::string(bytes, '.')) == std::string::npos);
    }
    for (std::size_t index = before; index < held.size(); ++index) mark(held[index], '.', '#');
    EXPECT(spare.spareBytes() == static_cast<std::size_t>(std::ranges::count(taken, '.')));
  }
  for (const Extent extent : held) spare.give(extent);
  EXPECT(!spare.withdraw({kBase, kBytes - 1}) && spare.withdraw({kBase, kBytes}) && spare.spareBytes() == 0);
}

void ledger() {
  Card card{};
  card.initialBudget = 100;
  Ledger ledger(card);
  Charge kept = ledger.charge(Account::fixedOnCard, 30);
  try {
    const Charge attempt = ledger.charge(Account::fixedOnCard, 50);
    EXPECT(ledger.pagedBudget() == 20);
    throw DriverError{};
  } catch (const DriverError&) {
    EXPECT(ledger.pagedBudget() == 70 && ledger.peak(Account::fixedOnCard) == 80);
  }
  Charge moved = std::move(kept);
  moved = ledger.charge(Account::cardFrames, 5);
  EXPECT(ledger.cardBytes() == 5);
}

void lockOrder() {
  Mutex talking(Rank::talking);
  const Lock paging(pagingMutex());
  const Lock late(talking);
}

void waitWhileLocked() {
  const Lock paging(pagingMutex());
  assertUnlocked();
}

}  // namespace

int main(int, char** arguments) {
  const std::map<std::string, void (*)()> tests{
      {"FlatMap", flatMap}, {"ShortList", shortList}, {"Heap", heap},           {"Extents", extents},
      {"Ledger", ledger},   {"order", lockOrder},     {"wait", waitWhileLocked}};
  tests.at(arguments[1])();
}
