// What the hook needs to know of the machine and the process that it runs in.
#pragma once

#include <cstddef>
#include <string>

namespace huvm {

/// What the machine and every cgroup around this process could still give it.
std::size_t availableHostBytes();

std::string commandLine();

}  // namespace huvm
