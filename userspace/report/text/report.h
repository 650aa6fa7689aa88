#pragma once

#include <string>

#include "model/document.h"
#include "report/text/page.h"

namespace gputrace::report {

// The report for someone woken at night: the verdict first, and short however large the job is.
std::string render_text(const Document& document, const TextStyle& style);
Page report_page(const Document& document, const TextStyle& style);

}  // namespace gputrace::report
