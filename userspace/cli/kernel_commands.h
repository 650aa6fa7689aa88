#pragma once

#include <string>
#include <vector>

#include "cli/command.h"

namespace gputrace::cli {

struct KlogOptions {
  std::vector<std::string> files;  // "-" is standard input; none is this host's log
  OutputOptions output;
};

struct DoctorOptions {
  std::optional<std::string> root;
  OutputOptions output;
};

ExitStatus run_klog(const KlogOptions& options);
ExitStatus run_doctor(const DoctorOptions& options);

}  // namespace gputrace::cli
