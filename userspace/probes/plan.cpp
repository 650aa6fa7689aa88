#include "probes/plan.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <set>

namespace gputrace::probes {
namespace {

constexpr std::size_t kLongestSymbol = 96;

bool matches_any(const std::vector<std::string>& globs, std::string_view symbol) {
  const Function* row = find_function(symbol);
  return std::any_of(globs.begin(), globs.end(), [&](const std::string& glob) {
    const auto matches = [&](std::string_view name) {
      return ::fnmatch(glob.c_str(), std::string(name).c_str(), 0) == 0;
    };
    return matches(symbol) || (row != nullptr && matches(row->name));
  });
}

bool is_query(std::string_view name) {
  return name == "cuEventQuery" || name == "cuStreamQuery" || name == "cuStreamQuery_ptsz";
}

bool is_probed(std::string_view name, const Globs& globs) {
  return find_function(name) != nullptr || matches_any(globs.add, name);
}

bool is_wanted(const binary::Symbol& symbol, Api api, const Globs& globs) {
  const std::string_view name = exported_name(symbol.name);
  if (!symbol.is_function || name.size() > kLongestSymbol ||
      !name.starts_with(api == Api::nccl ? "nccl" : "cu") || matches_any(globs.drop, name)) {
    return false;
  }
  // Linking NCCL into another library makes its API local. Other local symbols may be fragments.
  if (symbol.is_local) return find_function(name) != nullptr;
  return api == Api::nccl || is_query(name) || is_probed(name, globs);
}

const PlannedFunction* find_at(const std::vector<PlannedFunction>& functions,
                               std::uint64_t address) {
  const PlannedFunction* only = nullptr;
  int users = 0;
  for (const PlannedFunction& function : functions) {
    const auto& code = function.sites.code;
    if (code.front().holds(address)) return &function;
    if (std::any_of(code.begin(), code.end(), [&](auto piece) { return piece.holds(address); })) {
      only = &function;
      ++users;
    }
  }
  return users == 1 ? only : nullptr;
}

struct PlansOfFile {
  explicit PlansOfFile(const binary::ElfFile& /*file*/) {}
  std::mutex mutex;
  std::map<std::pair<Api, Globs>, std::shared_ptr<const Plan>> plans;
};

struct NcclPresence {
  explicit NcclPresence(const binary::ElfFile& file) {
    const auto symbol = file.find_symbol("ncclAllReduce");
    defined = symbol && symbol->is_function;
  }
  bool defined = false;
};

}  // namespace

Plan::Plan(const binary::ElfFile& file, Api api, const Globs& globs, std::size_t most_functions)
    : api_(api) {
  // By address, since one probe covers all the aliases of a function.
  std::map<std::uint64_t, std::pair<std::string, std::uint64_t>> found;
  file.for_each_symbol([&](const binary::Symbol& symbol) {
    misses_launches_ |= !globs.drop.empty() && symbol.name.starts_with("cu") &&
                        launches_work(kind_of(symbol.name)) && matches_any(globs.drop, symbol.name);
    if (found.size() == most_functions || !is_wanted(symbol, api, globs)) return;
    const std::string_view name = exported_name(symbol.name);
    auto& [best, size] = found[symbol.address];
    if (best.empty() || name.size() < best.size()) best = name;
    size = std::max(size, symbol.size);
  });
  std::set<std::string_view> names;
  for (const auto& [address, symbol] : found) {
    auto sites = binary::find_probe_sites(file, {address, address + symbol.second});
    if (!sites || !names.insert(symbol.first).second) continue;
    PlannedFunction function{symbol.first, find_function(symbol.first), std::move(*sites),
                             is_probed(symbol.first, globs)};
    if (is_query(function.symbol) && !function.sites.returns.empty()) queries_.push_back(function);
    if (function.probed) {
      functions_.push_back(std::move(function));
    } else if (api == Api::nccl) {
      unprobed_.push_back(std::move(function));
    }
  }
  file.release_pages();
}

bool Plan::has_match(const std::string& glob) const {
  return std::any_of(functions_.begin(), functions_.end(), [&](const PlannedFunction& function) {
    return matches_any({glob}, function.symbol);
  });
}

const PlannedFunction* Plan::function_at(std::uint64_t address) const {
  const PlannedFunction* probed = find_at(functions_, address);
  return probed != nullptr ? probed : find_at(unprobed_, address);
}

std::shared_ptr<const Plan> plan_for(const binary::ElfFile& file, Api api, const Globs& globs) {
  auto& known = file.derived<PlansOfFile>();
  const std::lock_guard lock(known.mutex);
  auto& plan = known.plans[{api, globs}];
  if (!plan) plan = std::make_shared<const Plan>(file, api, globs);
  return plan;
}

bool defines_nccl(const binary::ElfFile& file) {
  return file.derived<NcclPresence>().defined;
}

}  // namespace gputrace::probes
