// The hook is built twice. libhuvm-audited.so, which the tests and the seeded checks load, also asserts the rules of
// lock.h and checks all invariants after every call. libhuvm.so, which jobs load, has only the cheap assertions.
#pragma once

#include "base/log.h"

namespace huvm {

extern const bool kAudited;

/// `rule` says what should hold. A hook whose state is wrong could give wrong data, so the job ends.
inline void ensure(bool holds, const char* rule) {
  if (!holds) [[unlikely]] {
    stopJob(std::string("huvm has a bug, since this does not hold: ") + rule);
  }
}

}  // namespace huvm
