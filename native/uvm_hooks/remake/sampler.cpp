#include "remake/sampler.h"

#include <algorithm>

#include "base/driver.h"

namespace huvm {
namespace {

CUdeviceptr firstChecksum(const Sample& sample, std::size_t index) {
  return sample.checksums->extent.address + 2 * index * sizeof(Checksum);
}

/// What is left of the stretches without the holes.
std::vector<Extent> without(const std::vector<Extent>& stretches, std::vector<Extent> holes) {
  std::ranges::sort(holes, {}, &Extent::address);
  std::vector<Extent> left;
  for (const Extent stretch : stretches) {
    CUdeviceptr begin = stretch.address;
    const CUdeviceptr end = begin + stretch.bytes;
    for (const Extent hole : holes) {
      if (hole.address >= end || hole.address + hole.bytes <= begin) continue;
      if (hole.address > begin) left.push_back({begin, hole.address - begin});
      begin = hole.address + hole.bytes;
    }
    if (begin < end) left.push_back({begin, end - begin});
  }
  return left;
}

}  // namespace

std::shared_ptr<Sample> Sampler::open(const Launch& launch, const std::vector<Operand>& operands) {
  auto sample = std::make_shared<Sample>();
  sample->checksums = workbench_.smallScratch(2 * (operands.size() + 1) * sizeof(Checksum));
  std::vector<Extent> named{sample->checksums->extent};
  for (const Operand& operand : operands) {
    sample->sums.push_back({operand.vessel->extent, firstChecksum(*sample, sample->sums.size())});
    sample->wasFresh.push_back(operand.vessel->isFresh);
    named.push_back(Checksums::covered(operand.vessel->extent));
  }
  // A trial conceals only blocks. So it lets a kernel pass that writes to a small allocation which it does not name,
  // or to a lodger's neighbour, and a rerun of that kernel would write there again.
  std::vector<Extent> swept = smallHeap_.beginSweep();
  if (launch.form < Form::statelessKernel) return sample;
  for (const Operand& operand : operands) {
    const Vessel* segment = operand.vessel->segment.get();
    if (segment == nullptr || std::ranges::count(swept, segment->extent.address, &Extent::address) > 0) continue;
    swept.push_back(Checksums::covered(segment->extent));
  }
  for (const Extent other : without(swept, named))
    sample->sums.push_back({other, firstChecksum(*sample, operands.size())});
  return sample;
}

void Sampler::begin(const Launch& launch, Sample& sample, Lock& lock) {
  try {
    launch.stream->wait(sample.checksums->busy);
    Workbench::resetChecksums(*launch.stream, sample.checksums->extent, lock);
    judge_.take(*launch.stream, sample.sums, lock);
    sample.hasBegun = true;
  } catch (const DriverError&) {  // NOLINT(bugprone-empty-catch): if the context is dead, the job's own call says so
  }
}

void Sampler::finish(const Launch& launch, const Ticket& ticket, bool isEnqueued, Lock& lock) {
  Stream& stream = *launch.stream;
  try {
    if (isEnqueued && ticket.sample->hasBegun) ask(launch, ticket, lock);
  } catch (const DriverError&) {
    // Some of the work may have been enqueued.
    try {
      stream.advance();
    } catch (const DriverError&) {  // NOLINT(bugprone-empty-catch): it has then waited for the stream instead
    }
  }
  ticket.sample->checksums->busy.add(stream.tail());
  smallHeap_.endSweep(stream.tail());
}

void Sampler::ask(const Launch& launch, const Ticket& ticket, Lock& lock) {
  const Sample& sample = *ticket.sample;
  std::vector<Checksums::Sum> again = sample.sums;
  for (Checksums::Sum& sum : again) sum.checksum += sizeof(Checksum);
  std::vector<Judge::Pair> pairs;
  for (std::size_t index = 0; index <= ticket.operands.size(); ++index) {
    pairs.push_back({firstChecksum(sample, index), firstChecksum(sample, index) + sizeof(Checksum)});
  }
  std::vector<Positions> positions(ticket.operands.size());
  std::ranges::transform(ticket.operands, positions.begin(), &Operand::positions);
  const auto learn = [this, code = launch.code, shape = Writes::shapeOf(ticket.operands), positions,
                      sample = ticket.sample](const std::vector<bool>& differs) {
    for (std::size_t index = 0; index < positions.size(); ++index) {
      // A fresh allocation may have held the very bytes that were written, from the step before.
      if (differs[index] || !sample->wasFresh[index]) writes_.learnOperand(code, positions[index], differs[index]);
    }
    writes_.learnShape(code, shape, differs.back());
  };
  judge_.take(*launch.stream, again, lock);
  judge_.ask(*launch.stream, pairs, learn, lock);
}

}  // namespace huvm
