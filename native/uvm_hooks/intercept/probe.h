#pragma once

#include "sight/sight.h"

namespace huvm {

/// Each scan is a launch of the hook's own, so the table is brought in like any other block.
class StreamProbe final : public Probe {
 public:
  StreamProbe(Stream& stream, Lock& lock) : stream_(stream), lock_(lock) {}

  [[nodiscard]] bool canGuard(CUcontext context) const override;
  void guard(Buffer& table, const std::vector<Extent>& known, const std::string& name) override;
  bool outlastHolds() override;
  bool catchUp() override;
  std::optional<Findings> scan(Extent table, const std::vector<Extent>& known) override;

 private:
  bool pollHeldUp();
  void awaitHolds();
  Scanner* openScanner();
  [[nodiscard]] bool canRead(const Arena& arena) const;

  Stream& stream_;
  Lock& lock_;
};

}  // namespace huvm
