#include "intercept/graph_memory.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "intercept/backend.h"

namespace huvm {
namespace {

/// Null unless the stream is being captured.
CUgraph graphOf(CUstream stream) {
  int status = 0;
  CUgraph graph = nullptr;
  driver().streamGetCaptureInfo(stream, &status, nullptr, &graph, nullptr, nullptr, nullptr);
  return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? graph : nullptr;
}

/// Adds what the stream's next node would depend on. False if the driver will not say.
bool addLatestNodes(CUstream stream, std::vector<CUgraphNode>& to) {
  int status = 0;
  const CUgraphNode* nodes = nullptr;
  const void* edges = nullptr;
  std::size_t count = 0;
  // The driver refuses to leave out the edges' data if there is any.
  if (driver().streamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count) != CUDA_SUCCESS)
    return false;
  to.insert(to.end(), nodes, nodes + count);
  return true;
}

}  // namespace

GraphMemory& GraphMemory::get() {
  static GraphMemory& memory = *new GraphMemory;
  return memory;
}

void GraphMemory::Held::addUser(const std::shared_ptr<void>& user) {
  std::erase_if(users, [](const auto& earlier) { return earlier.expired(); });
  users.push_back(user);
  isOrphan = false;
}

void GraphMemory::tie(CUgraph graph, std::shared_ptr<void> kept) {
  using Reference = std::shared_ptr<void>;
  const auto drop = [](void* reference) {
    delete static_cast<Reference*>(reference);
    get().hasGarbage_ = true;
  };
  CUuserObject object = nullptr;
  check(driver().userObjectCreate(&object, new Reference(std::move(kept)), drop, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  check(driver().graphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
}

std::shared_ptr<GraphMemory::Capture> GraphMemory::captureOf(CUstream stream) {
  int status = 0;
  std::uint64_t id = 0;
  CUgraph graph = nullptr;
  check(driver().streamGetCaptureInfo(stream, &status, &id, &graph, nullptr, nullptr, nullptr));
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) throw DriverError{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
  if (auto known = captures_[id].lock()) return known;
  auto capture = std::make_shared<Capture>();
  capture->graph = graph;
  tie(graph, capture);
  captures_[id] = capture;
  return capture;
}

/// The change comes after all that any stream has captured so far, as it would if the job had no graph.
void GraphMemory::noteChange(Capture& capture, CUdeviceptr address, bool isFree) {
  capture.leavesLive[address] = !isFree;
  if (!capture.changes) return;
  Change change{address, isFree, {}};
  const auto isAsked = [&](const StreamKey& key) {
    CUstream stream = std::get<CUstream>(key);
    // Another thread's default stream cannot be asked.
    return keyOf(stream) == key && (graphOf(stream) != capture.graph || addLatestNodes(stream, change.after));
  };
  if (!std::ranges::all_of(streams_, isAsked)) return forgetChanges(capture.graph);
  capture.changes->push_back(std::move(change));
}

GraphMemory::Held* GraphMemory::find(CUdeviceptr address) {
  const auto found = held_.find(address);
  return found != held_.end() && !found->second.context.expired() ? &found->second : nullptr;
}

std::set<CUdeviceptr> GraphMemory::namedBy(const std::vector<Pointer>& pointers) const {
  std::set<CUdeviceptr> named;
  for (const Pointer& pointer : pointers) {
    const auto after = held_.upper_bound(pointer.address);
    if (after == held_.begin()) continue;
    const auto& [address, held] = *std::prev(after);
    if (pointer.address - address < held.bytes && !held.context.expired()) named.insert(named.end(), address);
  }
  return named;
}

CUdeviceptr GraphMemory::allocate(const std::shared_ptr<Context>& context, std::size_t bytes, CUstream stream,
                                  CUmemoryPool pool, Lock& lock) {
  const std::shared_ptr<Capture> capture = captureOf(stream);
  for (const CUdeviceptr address : std::exchange(capture->freedLast, {})) held_.at(address).isTemporary = true;
  auto& spare = capture->spare[keyOf(stream)];
  const auto fit = spare.lower_bound(bytes);
  // All of a block is paged and checked, however little of it a tensor takes.
  if (fit != spare.end() && fit->first - bytes <= bytes / 2) {
    const CUdeviceptr address = spare.extract(fit).mapped();
    held_.at(address).live = true;
    held_.at(address).isTemporary = false;
    noteChange(*capture, address, false);
    return address;
  }
  const BesideCapture scope;
  const CUdeviceptr address = context->arena().allocate(bytes, nullptr, pool, lock).extent.address;
  held_.insert_or_assign(address, Held{context, bytes, capture});
  noteChange(*capture, address, false);
  return address;
}

CUresult GraphMemory::freeInCapture(CUdeviceptr address, CUstream stream) {
  // As the driver does.
  if (find(address) == nullptr) return CUDA_ERROR_INVALID_VALUE;
  Held& held = *find(address);
  const std::shared_ptr<Capture> capture = captureOf(stream);
  if (const auto owner = held.owner.lock(); owner != capture) {
    held.addUser(capture);
    capture->leavesLive[address] = false;
    // In CUDA the free happens when this graph runs. For a job that was written for PyTorch's own allocator, it happens
    // now and for good.
    if (isBackendChosen() && owner) owner->leavesLive[address] = false;
    if (isBackendChosen() || (owner && !owner->hasRun)) held.live = false;
    return CUDA_SUCCESS;
  }
  if (!held.live) return CUDA_ERROR_INVALID_VALUE;
  const auto [arena, allocation] = Process::get().find(address);
  auto& spare = capture->spare[keyOf(stream)];
  if (arena->card().context == currentContext()) spare.emplace_hint(spare.lower_bound(held.bytes), held.bytes, address);
  held.isTemporary = !isBackendChosen();
  capture->freedLast.push_back(address);
  arena->empties().noteSpent(*allocation);
  // The driver keeps such memory apart from the pool, and graphs take turns in it.
  allocation->pooled = {};
  noteChange(*capture, address, true);
  held.live = false;
  return CUDA_SUCCESS;
}

void GraphMemory::forgetOrder(CUstream stream) {
  if (streams_.contains(keyOf(stream))) forgetChanges(graphOf(stream));
  for (const auto& [id, weak] : captures_) {
    if (const auto capture = weak.lock()) {
      std::erase_if(capture->spare, [&](const auto& entry) { return std::get<CUstream>(entry.first) == stream; });
    }
  }
}

std::vector<GraphMemory::Change> GraphMemory::changesIn(CUgraph graph) const {
  for (const auto& weak : capturesOf({graph})) {
    const auto capture = weak.lock();
    if (!capture || !capture->changes) continue;
    std::vector<Change> changes = *capture->changes;
    // See `Capture::freedLast`.
    while (isBackendChosen() && !changes.empty() && changes.back().isFree) changes.pop_back();
    std::set<CUdeviceptr> freed;
    for (const Change& change : changes) {
      if (change.isFree) freed.insert(change.address);
    }
    // The job may fill any other memory itself, or add to it in each launch.
    std::erase_if(changes, [&](const Change& change) { return !freed.contains(change.address); });
    return changes;
  }
  return {};
}

void GraphMemory::replay(const std::vector<Change>& changes) {
  for (const Change& change : changes) {
    const auto [arena, allocation] = Process::get().find(change.address);
    if (arena == nullptr) continue;
    change.isFree ? arena->empties().noteSpent(*allocation) : arena->empties().noteReused(*allocation);
  }
}

void GraphMemory::forgetChanges(CUgraph graph) {
  for (const auto& weak : capturesOf({graph})) {
    if (const auto capture = weak.lock()) capture->changes.reset();
  }
}

void GraphMemory::forgetAllChanges() {
  for (const auto& [id, weak] : captures_) {
    if (const auto capture = weak.lock()) capture->changes.reset();
  }
}

void GraphMemory::forgetGraph(CUgraph graph) {
  for (const auto& weak : capturesOf({graph})) {
    if (const auto capture = weak.lock()) capture->graph = nullptr, capture->changes.reset();
  }
}

GraphMemory::Captures GraphMemory::capturesOf(const std::set<CUgraph>& graphs) const {
  Captures found;
  for (const auto& [id, weak] : captures_) {
    if (const auto capture = weak.lock(); capture && graphs.contains(capture->graph)) found.push_back(weak);
  }
  return found;
}

void GraphMemory::shareWith(CUgraph graph, const Launch& contents) {
  std::set<CUdeviceptr> named = namedBy(contents.pointers);
  if (contents.namesAll) {
    for (const auto& [address, held] : held_) {
      if (held.live || !held.owner.expired()) named.insert(address);
    }
  }
  const auto sharer = std::make_shared<std::monostate>();
  bool shares = false;
  for (const CUdeviceptr address : named) {
    Held& held = held_.at(address);
    if (const auto owner = held.owner.lock(); owner && owner->graph == graph) continue;
    held.addUser(sharer);
    shares = true;
  }
  // The capture has ended well, whatever becomes of this.
  if (shares) resultOf([&] { return tie(graph, sharer), CUDA_SUCCESS; });
}

bool GraphMemory::deferFree(CUdeviceptr address, Stream* stream) {
  Held* held = find(address);
  if (held == nullptr) return false;
  if (held->isOrphan && held->live) return held_.erase(address), false;
  held->live = false;
  if (stream != nullptr) held->lastUse.add(stream->advance());
  return true;
}

std::shared_ptr<const GraphMemory::Temporaries> GraphMemory::launching(const Launch& graph) {
  std::erase_if(underway_, [](const auto& launch) { return launch.expired(); });
  // A stale argument can make a graph seem to have the temporary of one that another thread is half way through.
  if (underway_.empty()) discardSpent();
  const auto temporaries = std::make_shared<Temporaries>();
  for (const CUdeviceptr address : namedBy(graph.pointers)) {
    if (held_.at(address).isTemporary) temporaries->push_back(address);
  }
  underway_.push_back(temporaries);
  return temporaries;
}

void GraphMemory::discardSpent() {
  for (const CUdeviceptr address : std::exchange(spent_, {})) {
    const Held* held = find(address);
    const auto [arena, allocation] = Process::get().find(address);
    if (held != nullptr && held->isTemporary && arena != nullptr) arena->empties().noteSpent(*allocation);
  }
}

void GraphMemory::launched(const Captures& captures, const Temporaries& temporaries, Stream& stream) {
  spent_.insert(temporaries.begin(), temporaries.end());
  for (const auto& weak : captures) {
    const auto capture = weak.lock();
    if (!capture) continue;
    capture->hasRun = true;
    for (const auto& [address, isLive] : capture->leavesLive) {
      Held* held = find(address);
      if (held == nullptr) continue;
      held->live = isLive;
      if (held->owner.lock() == capture) continue;
      // A free is no node, so the driver may let go of an empty graph while the work before it still runs.
      held->lastUse.add(stream.tail());
      // Otherwise the memory would also wait for all that the job queues later.
      resultOf([&] { return stream.mark(), CUDA_SUCCESS; });
    }
  }
}

void GraphMemory::collect() {
  if (!hasGarbage_.load(std::memory_order_relaxed) || !hasGarbage_.exchange(false)) return;
  std::erase_if(captures_, [](const auto& entry) { return entry.second.expired(); });
  // With PyTorch's own allocator, any stream of any GPU may still be reading a freed tensor in a graph's pool.
  const Fences readers = isBackendChosen() ? Stream::jobWork() : Fences{};
  for (auto& [address, held] : held_) {
    if (held.isOrphan) continue;
    held.isOrphan = held.owner.expired() && std::ranges::all_of(held.users, &std::weak_ptr<void>::expired);
    if (held.isOrphan) held.lastUse.add(readers);
  }
  std::erase_if(held_, [&](const auto& entry) {
    const auto& [address, held] = entry;
    if (held.context.expired()) return held.isOrphan;
    // What is live stays here, since a later graph may free or share it.
    if (!held.isOrphan || held.live) return false;
    if (!held.lastUse.poll()) {
      hasGarbage_ = true;
      return false;
    }
    if (const Found found = Process::get().find(address); found.arena) found.arena->free(*found.allocation, nullptr);
    return true;
  });
}

}  // namespace huvm
