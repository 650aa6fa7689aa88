#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/file.h"
#include "base/text.h"
#include "model/functions.h"
#include "unit/real_files.h"

// Checks the table of traced functions against the CUDA toolkit's own prototypes.
namespace gputrace {
namespace {

using Parameters = std::vector<std::string>;

std::optional<std::string> toolkit_header(const std::string& name) {
  const auto path = nvidia_file("include/" + name);
  return path ? std::optional(read_file(*path, 16 << 20).value()) : std::nullopt;
}

// Every function that the header declares after `marker`, with each variant's parameters.
std::multimap<std::string, Parameters> prototypes_in(std::string_view text,
                                                     std::string_view marker) {
  std::multimap<std::string, Parameters> prototypes;
  for (std::size_t at = 0; (at = text.find(marker, at)) != std::string::npos;) {
    at += marker.size();
    const std::size_t open = text.find('(', at);
    Parameters parameters;
    for (const auto each : split(text.substr(open + 1, text.find(')', open) - open - 1), ',')) {
      if (trim(each) != "void") parameters.emplace_back(trim(each));
    }
    prototypes.emplace(trim(text.substr(at, open - at)), parameters);
  }
  return prototypes;
}

// As six registers hold them, and then the first words of a unique id, which is passed in memory.
Parameters in_passing_order(Parameters parameters) {
  const auto id = std::ranges::find(parameters, "ncclUniqueId commId");
  if (id == parameters.end()) return parameters;
#ifdef __aarch64__
  *id = "a pointer to it";
#else
  parameters.erase(id);
#endif
  parameters.resize(6);
  parameters.resize(9, "ncclUniqueId commId");
  return parameters;
}

char letter_for(const std::string& parameter) {
  static const std::vector<std::pair<std::string_view, char>> beginnings{
      {"CUstream h", 's'},       {"cudaStream_t ", 's'},    {"ncclComm_t*", 'C'},
      {"ncclComm_t *", 'C'},     {"ncclComm_t ", 'c'},      {"ncclDataType_t ", 't'},
      {"ncclRedOp_t ", 'o'},     {"int root", 'r'},         {"int peer", 'p'},
      {"int rank", 'R'},         {"int myrank", 'R'},       {"int nranks", 'N'},
      {"int nRanks", 'N'},       {"int ndev", 'N'},         {"ncclUniqueId commId", 'I'},
      {"size_t sendcount", 'n'}, {"size_t recvcount", 'n'}, {"size_t count", 'n'}};
  for (const auto& [beginning, letter] : beginnings) {
    if (parameter.starts_with(beginning)) return letter;
  }
  const std::string name = parameter.substr(parameter.rfind(' ') + 1);
  return std::set<std::string>{"ByteCount", "bytesize", "size", "N"}.contains(name) ? 'b' : '_';
}

void check_rows(Api api, const std::multimap<std::string, Parameters>& prototypes,
                const std::set<std::string_view>& only_in_newer) {
  std::set<const Function*> declared;
  for (const auto& [name, declaration] : prototypes) {
    const Function* row = find_function(name);
    if (row == nullptr) continue;
    declared.insert(row);
    const Parameters parameters = in_passing_order(declaration);
    ASSERT_LE(row->parameters.size(), parameters.size()) << name;
    // We may leave out any parameter of the driver's, and none of NCCL's that has a letter.
    for (std::size_t index = 0; index < parameters.size(); ++index) {
      const char letter = index < row->parameters.size() ? row->parameters[index] : '_';
      if (letter == '_' && api == Api::cuda) continue;
      EXPECT_EQ(letter, letter_for(parameters[index])) << name << ": " << parameters[index];
    }
  }
  for (const Function& row : traced_functions()) {
    if (row.api() != api || only_in_newer.contains(row.name)) continue;
    EXPECT_TRUE(declared.contains(&row)) << row.name << " is not in the header";
  }
}

TEST(FunctionTable, MatchesCudaHeader) {
  const auto header = toolkit_header("cuda.h");
  if (!header) return skip_or_fail("cuda.h");
  check_rows(Api::cuda, prototypes_in(*header, "CUresult CUDAAPI "),
             {"cuMemcpyBatchAsync", "cuStreamBeginCaptureToGraph"});
}

TEST(FunctionTable, MatchesNcclHeader) {
  const auto header = toolkit_header("nccl.h");
  if (!header) return skip_or_fail("nccl.h");
  check_rows(Api::nccl, prototypes_in(*header, "\nncclResult_t "),
             {"ncclCommGrow", "ncclCommRevoke", "ncclCommShrink", "ncclAlltoAll", "ncclGather",
              "ncclScatter", "ncclDevCommCreate", "ncclDevCommDestroy", "ncclCommSuspend",
              "ncclCommResume", "ncclCommWindowRegister", "ncclCommWindowDeregister"});
}

}  // namespace
}  // namespace gputrace
