#pragma once

#include <string>

#include "model/document.h"

namespace gputrace::report {

// The document as valid UTF-8, ending in a newline; on one line unless `pretty`. Characters that
// would steer a terminal are escaped, and a number that is not finite is written as null.
std::string to_json(const Document& document, bool pretty);

}  // namespace gputrace::report
