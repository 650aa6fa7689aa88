#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "binary/probe_sites.h"
#include "gputrace/calls.h"
#include "model/functions.h"

namespace gputrace::probes {

// The user's changes to the table. A glob matches a symbol or the name of its row.
struct Globs {
  std::vector<std::string> add;
  std::vector<std::string> drop;

  auto operator<=>(const Globs&) const = default;
};

struct PlannedFunction {
  std::string symbol;
  const Function* row = nullptr;  // null for an added symbol
  binary::ProbeSites sites;
  bool probed = true;  // or else only stacks show it

  CallKind kind() const { return row != nullptr ? row->kind : CallKind::other; }
};

// Where to probe one file for one API.
class Plan {
 public:
  Plan(const binary::ElfFile& file, Api api, const Globs& globs,
       std::size_t most_functions = GT_MAX_FUNCTIONS);

  Api api() const { return api_; }
  const std::vector<PlannedFunction>& functions() const { return functions_; }
  // cuEventQuery and cuStreamQuery, which are probed only in a process that has stopped.
  const std::vector<PlannedFunction>& queries() const { return queries_; }
  // The user has dropped a function that launches.
  bool misses_launches() const { return misses_launches_; }
  bool has_match(const std::string& glob) const;
  // The function that runs at this address of the file: a probed one, or any other that NCCL
  // exports. Null if none, or if several share the code.
  const PlannedFunction* function_at(std::uint64_t address) const;

 private:
  Api api_;
  bool misses_launches_ = false;
  std::vector<PlannedFunction> functions_;
  std::vector<PlannedFunction> queries_;
  std::vector<PlannedFunction> unprobed_;
};

// Made once for each file.
std::shared_ptr<const Plan> plan_for(const binary::ElfFile& file, Api api, const Globs& globs);

// Whether NCCL is linked into the file, whatever its name.
bool defines_nccl(const binary::ElfFile& file);

}  // namespace gputrace::probes
