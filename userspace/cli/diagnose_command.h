#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "fleet/gather.h"

namespace gputrace::cli {

struct DiagnoseOptions {
  std::vector<std::string> sources;
  std::vector<std::string> host_lists;
  std::optional<std::string> prometheus;
  std::optional<std::string> prometheus_token_file;
  std::optional<std::string> token_file;
  std::string ca_file;
  bool tls = false;
  Nanos timeout = 10 * kSecond;
  fleet::Question question;
  OutputOptions output;
};

ExitStatus run_diagnose(const DiagnoseOptions& options);

}  // namespace gputrace::cli
