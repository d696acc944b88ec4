// What the job's calls do to the contents of its buffers. search.cpp uses that to follow one launch's pointers.
#include "sight/sight.h"

#include <algorithm>

#include "base/config.h"
#include "base/driver.h"

namespace huvm {

using Content = Buffer::Content;

void Sight::open() {
  buffers_.forgetContents();
  open_ = true;
}

void Sight::allocated(Found found, Stream* stream) {
  if (!isOpen()) return;
  const Extent extent = found.allocation->extent;
  Buffer& buffer = buffers_.addFresh(extent, found.arena->card().context);
  // Clearing what may become a table makes all addresses in it the job's own. It is safe only now, before the job has
  // it.
  if (found.allocation->block || stream == nullptr || !habits_.isTableSize(extent.bytes)) return;
  if (found.arena->holdsUp(*stream)) return;
  const InContext scope(stream->context());
  stream->markLegacy();
  if (driver().memsetD8Async(extent.address, 0, extent.bytes, stream->handle()) != CUDA_SUCCESS) return;
  buffer.reach.emplace();
  stream->advance();
}

void Sight::cut(Extent tensor) {
  const auto [arena, allocation] = find_(tensor.address);
  if (allocation == nullptr || tensor.address + tensor.bytes > allocation->end()) return;
  allocation->isCutUp = true;
  buffers_.addFresh(tensor, arena->card().context);
}

void Sight::forget(CUcontext context) {
  buffers_.removeAllOf(context);
  outside_.forget(context);
  Scanner::forget(context);
}

void Sight::look(Launch& launch, const Transfer* transfer, Probe& probe) {
  if (config().inPlace) return;
  if (transfer != nullptr && find_(transfer->to.address).allocation == nullptr)
    return noteTransferOut(*transfer, probe);
  if (!isOpen()) {
    launch.isBlind = launch.followsPointers;
    return;
  }
  if (transfer != nullptr) return noteTransferIn(launch, *transfer);
  // A collective writes data, and comes too often to have everything read again.
  if (launch.namesAll && !launch.mayWait) buffers_.forgetContents();
  if (launch.followsPointers) follow(launch, probe);
  noteWrites(launch);
}

void Sight::noteWrites(const Launch& launch) {
  // What follows no pointers may still copy them, from a table that nobody has looked at for it.
  bool copiesTable = launch.writesValues;
  ShortList<std::pair<Buffer*, Site>, 8> written;
  for (const Pointer& pointer : launch.pointers) {
    Buffer* buffer = buffers_.at(pointer.address);
    if (buffer == nullptr) continue;
    const Content least = pointer.mayWrite ? Content::table : Content::unread;
    copiesTable = copiesTable || (pointer.site == 0 && buffer->content >= least);
    if (pointer.mayWrite) written.push_back({buffer, pointer.site});
  }
  for (const auto& [buffer, site] : written) {
    const bool mayBuild = site != 0 && (launch.isFirst || habits_.at(site).takeBlame());
    if (mayBuild && buffer->content != Content::table) buffer->writer = site;
    buffer->content = std::max(buffer->content, mayBuild || copiesTable ? Content::unread : Content::plain);
    // A guard on another stream must not see what this writes.
    launch.stream->wait(buffer->guard);
    if (copiesTable) buffer->reach.reset();
    buffers_.extendReach(*buffer, launch.pointers);
  }
}

void Sight::noteTransferIn(const Launch& launch, const Transfer& transfer) {
  Buffer* buffer = buffers_.at(transfer.to.address);
  if (buffer == nullptr) return;
  launch.stream->wait(buffer->guard);
  const bool isTable = transfer.findings && !targetsOf(*transfer.findings, 0).empty();
  const Content content = isTable ? Content::table : transfer.findings ? Content::plain : Content::unread;
  buffer->content = std::max(buffer->content, content);
  // The copy reads pinned memory only when it runs, and by then that may have changed.
  if (!transfer.findings || outside_.isPinned(transfer.from)) return buffer->reach.reset();
  const Allocation& allocation = *find_(transfer.to.address).allocation;
  if (isTable && !allocation.block && transfer.to.bytes == allocation.extent.bytes) buffer->reach.emplace();
  if (!buffer->reach) return;
  std::vector<Pointer> words(transfer.findings->addresses.size());
  std::ranges::transform(transfer.findings->addresses, words.begin(), [](CUdeviceptr word) { return Pointer{word}; });
  buffers_.extendReach(*buffer, words);
}

/// The hook never scans such memory, so it must see now what goes there.
void Sight::noteTransferOut(const Transfer& transfer, Probe& probe) {
  std::optional<Findings> findings = transfer.findings;
  const bool isFromOurs = find_(transfer.from).allocation != nullptr;
  if (!findings && !isFromOurs) findings.emplace().addresses = outside_.read({transfer.from, transfer.to.bytes});
  const bool isWorthScan = transfer.to.bytes <= Transfer::kSmallBytes && transfer.from % sizeof(CUdeviceptr) == 0;
  if (!findings && isWorthScan && !outside_.isPinned(transfer.to.address) && probe.outlastHolds()) {
    findings = probe.scan({transfer.from, transfer.to.bytes}, {});
  }
  if (!findings) return;
  std::vector<CUdeviceptr> addresses;
  for (const Pointer& target : targetsOf(*findings, 0)) addresses.push_back(target.address);
  outside_.write(transfer.to, addresses);
}

std::vector<Pointer> Sight::targetsOf(const Findings& findings, Site site) {
  if (findings.areData()) return {};
  std::vector<CUdeviceptr> addresses = findings.addresses;
  std::ranges::sort(addresses);
  std::vector<Pointer> targets;
  CUdeviceptr end = 0;
  for (const CUdeviceptr address : addresses) {
    const Allocation* allocation = address >= end ? find_(address).allocation : nullptr;
    if (allocation == nullptr) continue;
    targets.push_back({address, site});
    const Buffer* tensor = allocation->isCutUp ? buffers_.at(address) : nullptr;
    end = !allocation->isCutUp ? allocation->end()
          : tensor != nullptr  ? tensor->extent.address + tensor->extent.bytes
                               : address + 1;
  }
  return targets;
}

}  // namespace huvm
