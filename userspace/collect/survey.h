#pragma once

#include <vector>

#include "model/document.h"

namespace gputrace::collect {

// What tracing could use on this kernel, found by trying. It attaches to no job.
std::vector<Coverage> survey();

}  // namespace gputrace::collect
