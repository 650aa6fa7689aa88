#pragma once

#include <string>

#include "model/document.h"

namespace gputrace::report {

// One page to hand to a colleague. It has no script and loads nothing.
std::string to_html(const Document& document);

}  // namespace gputrace::report
