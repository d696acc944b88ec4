// Follows one launch's pointers from table to table.
#include <algorithm>
#include <unordered_map>

#include "base/config.h"
#include "sight/sight.h"

namespace huvm {
namespace {

using Content = Buffer::Content;
using Kind = Habit::Kind;

/// Stands for all that a kernel reaches through the pointer at `site`.
Site behind(Site site) { return site | 1; }

}  // namespace

class Sight::Search {
 public:
  Search(Sight& sight, Launch& launch, Probe& probe)
      : sight_(sight),
        launch_(launch),
        probe_(probe),
        isThorough_(config().check || sight.habits_.isScanDue(launch.code)) {}

  void run() {
    for (const Pointer& pointer : launch_.hostPointers) followPinned(pointer);
    // The list grows on the way, since a table may point to tables.
    for (std::size_t next = 0; next < launch_.pointers.size() && !launch_.namesAll; ++next) {
      follow(launch_.pointers[next]);
    }
  }

 private:
  /// The CPU may change pinned memory at any time, so what it held at an earlier launch says nothing.
  void followPinned(Pointer pointer) {
    const Outside& outside = sight_.outside_;
    if (!outside.isPinned(pointer.address)) return;
    const auto targets = [&](Outside::Depth depth) {
      return sight_.targetsOf(outside.scanPinned(pointer.address, depth), behind(pointer.site));
    };
    const Kind kind = sight_.habits_.at(pointer.site).kind();
    const bool isLikely = kind >= Kind::suspected || !targets(Outside::Depth::glance).empty();
    if (!isLikely && kind != Kind::unseen && !isThorough_) return;
    // Queued work may yet write to it.
    if (!outlastHolds(isLikely || kind == Kind::unseen)) return;
    if (!probe_.catchUp()) return giveUp();
    const std::vector<Pointer> found = targets(Outside::Depth::whole);
    sight_.habits_.at(pointer.site).learn(!found.empty(), false);
    add(found);
  }

  void follow(Pointer pointer) {
    Buffer* buffer = sight_.buffers_.at(pointer.address);
    if (buffer == nullptr || buffer->content == Content::fresh) return;
    const Extent extent = buffer->extent;
    if (pointer.site == 0) {
      // It is not expected to take a table, so it is spared all scans but those of one.
      if (buffer->content == Content::table && !seen_.contains(extent.address) && outlastHolds(true))
        readBack(extent, 0);
      return;
    }
    Habit& habit = sight_.habits_.at(pointer.site);
    if (const auto seen = seen_.find(extent.address); seen != seen_.end()) {
      if (seen->second) habit.learn(*seen->second, buffer->reach.has_value());
      return;
    }
    const bool isLikely = habit.kind() >= Kind::suspected || buffer->content == Content::table;
    if (isLikely && buffer->reach && (habit.kind() == Kind::indirect || probe_.pollHeldUp())) {
      if (followTracked(*buffer, pointer.site)) return;
    }
    const bool isNeeded = isLikely || habit.kind() == Kind::unseen;
    const bool isDue = isNeeded || buffer->content == Content::unread || isThorough_;
    if (isDue && outlastHolds(isNeeded)) readBack(extent, pointer.site);
  }

  /// The launch names all that the table can point to, and nobody waits. False if there can be no guard.
  bool followTracked(Buffer& table, Site site) {
    Stream& stream = *launch_.stream;
    Scanner* scanner = Scanner::find(stream.context());
    if (scanner == nullptr || table.context != stream.context() || !table.reach) return false;
    seen_[table.extent.address] = std::nullopt;
    std::vector<Extent> known;
    for (const Extent extent : *table.reach) {
      launch_.pointers.push_back({extent.address, behind(site)});
      known.push_back({extent.address - Allocations::kMargin, extent.bytes + 2 * Allocations::kMargin});
    }
    if (probe_.pollHeldUp()) return true;
    scanner->guard(stream, table.extent, known, *launch_.name);
    table.guard.add(stream.tail());
    return true;
  }

  void readBack(Extent table, Site site) {
    const std::optional<std::vector<Pointer>> targets = scan(table, behind(site));
    // The lock was released meanwhile.
    Buffer* buffer = sight_.buffers_.at(table.address);
    if (buffer == nullptr) return;
    if (!targets) return giveUp();
    const bool holdsAddresses = !targets->empty();
    seen_[table.address] = holdsAddresses;
    sight_.habits_.at(site).learn(holdsAddresses, buffer->reach.has_value());
    if (buffer->content != Content::table) buffer->content = holdsAddresses ? Content::table : Content::plain;
    if (!holdsAddresses) return;
    sight_.habits_.addTableSize(table.bytes);
    if (buffer->writer != 0) sight_.habits_.at(buffer->writer).blame();
    add(*targets);
  }

  /// A report holds only so many words, so a long table takes several scans, each for what the others have not found.
  std::optional<std::vector<Pointer>> scan(Extent table, Site site) {
    std::vector<Pointer> targets;
    for (std::vector<Extent> known{table}; known.size() <= Scanner::kMaxKnown;) {
      const std::optional<Findings> findings = probe_.scan(table, known);
      if (!findings) break;
      const std::vector<Pointer> found = sight_.targetsOf(*findings, site);
      std::ranges::copy(found, std::back_inserter(targets));
      if (findings->areData() || findings->hits == findings->addresses.size()) return targets;
      if (found.empty()) break;
      for (const Pointer& pointer : found) known.push_back(sight_.find_(pointer.address).allocation->extent);
    }
    return std::nullopt;
  }

  /// False if there can be no scan. If one is needed, the launch is then taken to reach everything.
  bool outlastHolds(bool isNeeded) {
    if (probe_.outlastHolds()) return true;
    if (isNeeded) giveUp();
    return false;
  }

  void giveUp() { launch_.namesAll = true; }
  void add(const std::vector<Pointer>& targets) { std::ranges::copy(targets, std::back_inserter(launch_.pointers)); }

  Sight& sight_;
  Launch& launch_;
  Probe& probe_;
  const bool isThorough_;
  /// The buffers that have been followed, and for those that were scanned, whether they held addresses.
  std::unordered_map<CUdeviceptr, std::optional<bool>> seen_;
};

void Sight::follow(Launch& launch, Probe& probe) {
  outside_.addTargets(launch.pointers, behind(Site{launch.code} << 32));
  launch.isFirst = habits_.launchesOf(launch.code) == 0;
  if (!launch.namesAll) Search(*this, launch, probe).run();
  habits_.countLaunch(launch.code);
}

}  // namespace huvm
