// Follows one launch's pointers from table to table.
#include <algorithm>
#include <unordered_map>

#include "sight/sight.h"

namespace huvm {
namespace {

using Content = Buffer::Content;

/// Stands for all that a kernel reaches through the pointer at `site`.
Site behind(Site site) { return site | 1; }

std::vector<Extent> withMargins(std::vector<Extent> extents) {
  for (Extent& extent : extents)
    extent = {extent.address - Allocations::kMargin, extent.bytes + 2 * Allocations::kMargin};
  return extents;
}

bool wouldPassGuard(const std::vector<CUdeviceptr>& addresses, const std::vector<Extent>& extents) {
  return std::ranges::all_of(addresses, [&](CUdeviceptr address) {
    return mayBeTwoSizes(address) ||
           std::ranges::any_of(extents, [&](Extent extent) { return address - extent.address < extent.bytes; });
  });
}

}  // namespace

class Sight::Search {
 public:
  /// A thorough search scans every buffer that has been written to.
  Search(Sight& sight, Launch& launch, Probe& probe, bool isThorough)
      : sight_(sight), launch_(launch), probe_(probe), isThorough_(isThorough) {}

  void run() {
    for (const Pointer& pointer : launch_.hostPointers) followPinned(pointer);
    // The list grows on the way, since a table may point to tables.
    for (std::size_t next = 0; next < launch_.pointers.size() && !launch_.namesAll; ++next) {
      follow(launch_.pointers[next]);
    }
  }

 private:
  /// How much a scan is needed. If the host cannot wait for it, a skippable one is left out, and for a vital one the
  /// launch names every block.
  enum class Need : std::uint8_t { none, skippable, vital };

  /// The CPU may change pinned memory at any time, so what it held at an earlier launch says nothing.
  void followPinned(Pointer pointer) {
    const Outside& outside = sight_.outside_;
    if (!outside.isPinned(pointer.address)) return;
    const auto targets = [&](Outside::Depth depth) {
      return sight_.targetsOf(outside.scanPinned(pointer.address, depth), behind(pointer.site));
    };
    Habit& habit = sight_.habits_.at(pointer.site);
    const bool isVital = habit.kind() != Habit::Kind::direct || !targets(Outside::Depth::glance).empty();
    // Queued work may yet write to it.
    if (!readyToScan(isVital ? Need::vital : isThorough_ ? Need::skippable : Need::none)) return;
    if (!probe_.catchUp()) return nameAll();
    const std::vector<Pointer> found = targets(Outside::Depth::whole);
    habit.learn({!found.empty()});
    add(found);
  }

  void follow(Pointer pointer) {
    Buffer* buffer = sight_.buffers_.at(pointer.address);
    if (buffer == nullptr) return;
    const Extent extent = buffer->extent;
    const bool isTable = buffer->content == Content::table;
    if (pointer.site == kNoSite) {
      if (isTable && !followed_.contains(extent.address) && readyToScan(Need::vital)) scan(extent, kNoSite);
      return;
    }
    if (buffer->content == Content::fresh && !Holds::exist()) return;
    Habit& habit = sight_.habits_.at(pointer.site);
    if (buffer->content == Content::fresh) {
      // The launch that ends the hold may fill it first.
      if (habit.kind() >= Habit::Kind::suspected) readyToScan(Need::vital);
      return;
    }
    if (const auto earlier = followed_.find(extent.address); earlier != followed_.end()) {
      if (earlier->second) habit.learn(*earlier->second);
      return;
    }
    if (buffer->reach && habit.isForeseeable() && followTracked(*buffer, pointer.site)) return;
    const bool isDue = buffer->content == Content::unread || isThorough_;
    const Need need = isTable || habit.kind() != Habit::Kind::direct ? Need::vital
                      : isDue                                        ? Need::skippable
                                                                     : Need::none;
    if (readyToScan(need)) scan(extent, pointer.site);
  }

  /// The launch names all that the table can point to, and nobody waits. False if there can be no guard.
  bool followTracked(Buffer& table, Site site) {
    if (!table.reach || !probe_.canGuard(sight_.find_(table.extent.address).arena->card().context)) return false;
    followed_[table.extent.address] = std::nullopt;
    for (const Extent extent : *table.reach) launch_.pointers.push_back({extent.address, behind(site)});
    probe_.guard(table, withMargins(*table.reach), *launch_.name);
    return true;
  }

  void scan(Extent table, Site site) {
    const std::optional<Findings> findings = findAll(table);
    // The lock was released meanwhile.
    Buffer* buffer = sight_.buffers_.at(table.address);
    if (buffer == nullptr) return;
    if (!findings) return nameAll();
    const std::vector<Pointer> targets = sight_.targetsOf(*findings, site == kNoSite ? kNoSite : behind(site));
    Habit::Result result{!targets.empty()};
    if (buffer->reach) result.wasForeseen = wouldPassGuard(findings->addresses, withMargins(*buffer->reach));
    followed_[table.address] = result;
    if (site != kNoSite) sight_.habits_.at(site).learn(result);
    if (buffer->content != Content::table) buffer->content = targets.empty() ? Content::plain : Content::table;
    if (targets.empty()) return;
    sight_.habits_.addTableSize(table.bytes);
    if (buffer->writer != kNoSite) sight_.habits_.at(buffer->writer).blame();
    add(targets);
    addDangling(*findings);
  }

  /// Adds the table's addresses that point at no allocation. They name nothing, but the kernel may copy them into a
  /// tracked buffer, whose guard must let them pass.
  void addDangling(const Findings& findings) {
    std::size_t added = 0;
    for (const CUdeviceptr address : findings.addresses) {
      if (sight_.find_(address).allocation != nullptr) continue;
      launch_.pointers.push_back({address, kNoSite, false});
      // With so many, tracking ends anyway.
      if (++added > Scanner::kMaxKnown) return;
    }
  }

  /// A report holds only so many words, so a long table takes several scans, each for what the others have not found.
  std::optional<Findings> findAll(Extent table) {
    std::vector<Extent> known{table};
    std::optional<Findings> all = probe_.scan(table, known);
    for (std::optional<Findings> last = all; last && !all->areData() && last->hits > last->addresses.size();) {
      const std::vector<Pointer> found = sight_.targetsOf({last->addresses}, kNoSite);
      for (const Pointer& pointer : found) known.push_back(sight_.find_(pointer.address).allocation->extent);
      if (found.empty() || known.size() > Scanner::kMaxKnown || !(last = probe_.scan(table, known)))
        return std::nullopt;
      std::ranges::copy(last->addresses, std::back_inserter(all->addresses));
    }
    return all;
  }

  /// Whether to scan, after a short wait if the stream is held up. If a vital scan cannot be had, the launch names
  /// every block instead.
  bool readyToScan(Need need) {
    if (need == Need::none) return false;
    if (probe_.outlastHolds()) return true;
    if (need == Need::vital) nameAll();
    return false;
  }

  void nameAll() { launch_.namesAll = true; }
  void add(const std::vector<Pointer>& targets) { std::ranges::copy(targets, std::back_inserter(launch_.pointers)); }

  Sight& sight_;
  Launch& launch_;
  Probe& probe_;
  const bool isThorough_;
  /// By address, each with the result of its scan if it had one.
  std::unordered_map<CUdeviceptr, std::optional<Habit::Result>> followed_;
};

void Sight::follow(Launch& launch, Probe& probe, bool isThorough) {
  outside_.addTargets(launch.pointers, behind(Site{launch.code} << 32));
  if (!launch.namesAll) Search(*this, launch, probe, isThorough).run();
}

}  // namespace huvm
