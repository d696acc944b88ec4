#pragma once

#include "remake/judge.h"
#include "remake/workbench.h"
#include "remake/writes.h"

namespace huvm {

/// A launch whose operands have had their checksums taken, and are about to again.
struct Sample {
  std::shared_ptr<Vessel> checksums;
  /// For each operand.
  std::vector<bool> wasFresh;
};

/// Takes the samples from which `Writes` learns. Nothing depends on a sample, so one that fails is given up.
class Sampler {
 public:
  Sampler(Workbench& workbench, Judge& judge, Writes& writes) : workbench_(workbench), judge_(judge), writes_(writes) {}

  /// Comes before the launch has changed anything that is known of its operands.
  std::shared_ptr<Sample> open(const std::vector<Operand>& operands);
  // Around the job's own call, when the ticket's blocks are ready on the launch's stream.
  void before(const Launch& launch, Ticket& ticket, Lock& lock);
  void after(const Launch& launch, const Ticket& ticket, Lock& lock);

 private:
  Workbench& workbench_;
  Judge& judge_;
  Writes& writes_;
};

}  // namespace huvm
