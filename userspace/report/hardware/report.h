#pragma once

#include <string>

#include "model/document.h"
#include "report/text/page.h"

namespace gputrace::report {

std::string render_kernel_log(const Document& document, const TextStyle& style);
std::string render_doctor(const Document& document, const TextStyle& style);

}  // namespace gputrace::report
