#include "base/audit.h"

const bool huvm::kAudited = HUVM_AUDITED != 0;
