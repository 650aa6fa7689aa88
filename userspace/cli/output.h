#pragma once

#include <functional>
#include <string>

#include "base/result.h"
#include "cli/command.h"
#include "model/document.h"
#include "report/text/report.h"

namespace gputrace::cli {

using TextRenderer = std::function<std::string(const Document&, const report::TextStyle&)>;

// Fails if a file that `options` names cannot be written. Call it before any work.
Result<> check_outputs(const OutputOptions& options);

// Redacts the document if asked, saves its files, prints it, and gives the exit status. A file that
// cannot be saved costs neither the other files nor what is printed.
ExitStatus deliver(Document document, const OutputOptions& options,
                   const TextRenderer& render = report::render_text);

// 1 for an error other than `incomplete_view`, else 3 if the view is incomplete, else 0.
ExitStatus exit_status_of(const Document& document);

// Colour and width for `fd`: neither unless it is a terminal, and no colour under NO_COLOR.
report::TextStyle style_for(int fd);

}  // namespace gputrace::cli
