// Which launches do the same when they are run again on the same data.
#pragma once

#include <vector>

#include "remake/recipe.h"

namespace huvm {

/// As far as its form and its operands show. It must be known which of those are written.
bool looksRepeatable(const Launch& launch, const std::vector<Operand>& operands);

/// Whether its arguments point into pinned, managed or other memory that is not the hook's. It asks the driver.
bool pointsOutside(const Command& command);

}  // namespace huvm
