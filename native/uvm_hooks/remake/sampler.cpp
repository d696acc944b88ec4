#include "remake/sampler.h"

#include "base/driver.h"

namespace huvm {
namespace {

enum class When : std::uint8_t { before, after };

CUdeviceptr checksumOf(const Sample& sample, std::size_t operand, When when) {
  return sample.checksums->extent.address + (2 * operand + static_cast<std::size_t>(when)) * sizeof(Checksum);
}

std::vector<Checksums::Sum> sumsOf(const Ticket& ticket, When when) {
  std::vector<Checksums::Sum> sums;
  for (const Operand& operand : ticket.operands) {
    sums.push_back({operand.vessel->extent, checksumOf(*ticket.sample, sums.size(), when)});
  }
  return sums;
}

}  // namespace

std::shared_ptr<Sample> Sampler::open(const std::vector<Operand>& operands) {
  auto sample = std::make_shared<Sample>();
  sample->checksums = workbench_.smallScratch(2 * operands.size() * sizeof(Checksum));
  for (const Operand& operand : operands) sample->wasFresh.push_back(operand.vessel->isFresh);
  return sample;
}

void Sampler::before(const Launch& launch, Ticket& ticket, Lock& lock) {
  Stream& stream = *launch.stream;
  Vessel& checksums = *ticket.sample->checksums;
  try {
    stream.wait(checksums.busy);
    Workbench::zero(stream, checksums.extent, lock);
    judge_.take(stream, sumsOf(ticket, When::before), lock);
  } catch (const DriverError&) {
    checksums.busy.add(stream.advance());
    ticket.sample.reset();
  }
}

void Sampler::after(const Launch& launch, const Ticket& ticket, Lock& lock) {
  Stream& stream = *launch.stream;
  std::vector<Judge::Pair> pairs;
  std::vector<Positions> positions;
  for (const Operand& operand : ticket.operands) {
    const std::size_t index = pairs.size();
    pairs.push_back({checksumOf(*ticket.sample, index, When::before), checksumOf(*ticket.sample, index, When::after)});
    positions.push_back(operand.positions);
  }
  const auto learn = [this, code = launch.code, sample = ticket.sample, positions](const std::vector<bool>& differs) {
    for (std::size_t index = 0; index < positions.size(); ++index) {
      // A fresh allocation may have held the very bytes that were written, from the step before.
      if (differs[index] || !sample->wasFresh[index]) writes_.learn(code, positions[index], differs[index]);
    }
  };
  try {
    judge_.take(stream, sumsOf(ticket, When::after), lock);
    judge_.ask(stream, pairs, learn, lock);
  } catch (const DriverError&) {  // NOLINT(bugprone-empty-catch): if the context is dead, the job's next call says so
  }
}

}  // namespace huvm
