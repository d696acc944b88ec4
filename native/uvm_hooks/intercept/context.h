#pragma once

#include <utility>

#include "tenant/tenant.h"

namespace huvm {

/// All that the hook keeps for one of the job's contexts. It is made and destroyed with the paging mutex.
class Context {
 public:
  explicit Context(Card card) : parts_(std::move(card)) {}

  Arena& arena() { return arena_; }
  Steward& steward() { return steward_; }
  Tenant& tenant() { return tenant_; }

 private:
  Machinery parts_;
  Arena arena_{parts_};
  Steward steward_{parts_};
  Tenant tenant_{arena_, steward_};
};

}  // namespace huvm
