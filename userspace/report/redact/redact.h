#pragma once

#include "model/document.h"

namespace gputrace::report {

// Hosts are told apart by name, so the names made for a report carry a tag of that report's own:
// reports that were redacted one by one can still be diagnosed together.
enum class Tagging { tagged, plain };

// Replaces the names of hosts, users, jobs and pods, network addresses, GPU UUIDs and serials, and
// paths, wherever they stand. Equal names stay equal and different ones different, and whatever
// diagnosis reads is kept: functions, the names of source files, the paths of installed packages.
void redact(Document& document, Tagging tagging = Tagging::tagged);

}  // namespace gputrace::report
