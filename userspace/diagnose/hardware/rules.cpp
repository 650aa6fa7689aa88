#include "diagnose/hardware/rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "base/units.h"
#include "diagnose/hardware/advice.h"
#include "diagnose/hardware/faults.h"
#include "diagnose/hardware/peer_paths.h"
#include "diagnose/hardware/settings.h"
#include "diagnose/words.h"

namespace gputrace::diagnose {
namespace {

bool concerns(const Finding& finding, const Stall& stall) {
  if (finding.severity != Severity::error || finding.job != stall.job) return false;
  if (finding.communicator && finding.communicator == stall.communicator) return true;
  if (finding.culprits.empty()) return !finding.communicator || !stall.communicator;
  const Culprit& culprit = finding.culprits.front();
  return !culprit.pid || std::any_of(stall.ranks.begin(), stall.ranks.end(), [&](const auto& rank) {
    return rank.identity.pid == culprit.pid && rank.identity.host == culprit.host;
  });
}

// These follow from the order of the job's own calls, whatever the hardware did meanwhile.
bool is_proven_bug(const Finding& finding) {
  return finding.kind == "collective_mismatch" || finding.kind == "order_deadlock" ||
         finding.kind == "hidden_sync";
}

std::string describe_clean_logs(const std::vector<Site>& sites) {
  std::optional<Nanos> reach;
  for (const Site& site : sites) {
    if (!site.host->kernel_log_since_ns) {
      return fmt::format("Not ruled out: a hardware fault. The kernel log of {} was not read.",
                         site.host->name);
    }
    reach = std::max(reach, site.host->kernel_log_since_ns);
  }
  return fmt::format("No fault in the kernel log explains it. The log reaches back to {}.",
                     format_timestamp(reach.value_or(0)));
}

void judge_stall(const Stall& stall, std::vector<Finding>& findings, std::vector<Finding>& causes) {
  const std::vector<Site> sites = sites_of(stall);
  const auto lead = std::find_if(findings.begin(), findings.end(),
                                 [&](const Finding& finding) { return concerns(finding, stall); });
  FaultVerdict verdict = judge_faults(stall, sites);
  std::optional<Finding> cause = std::move(verdict.cause);
  if (cause && lead != findings.end() && is_proven_bug(*lead) &&
      cause->confidence == Confidence::possible) {
    lead->evidence.push_back("There was also a fault: " + cause->evidence.front());
    cause.reset();
  }
  if (!cause) cause = find_blocked_peer_path(stall, sites);
  const bool unexplained = lead != findings.end() && lead->kind == "unexplained_stall";
  if (cause) {
    if (cause->kind == "pcie_error" || cause->kind == "gpu_error") {
      cause->advice.emplace_back(
          "`NCCL_P2P_DISABLE=1` will not help: it does not cure this fault.");
    }
    if (unexplained && cause->confidence != Confidence::possible) {
      findings.erase(lead);
    }
    causes.push_back(std::move(*cause));
    return;
  }
  if (lead == findings.end()) return;
  if (!stall.explained) {
    lead->evidence.push_back(describe_clean_logs(sites));
    append_some(lead->evidence, std::move(verdict.cleared));
  }
  if (auto flag = judge_p2p_flag(stall, sites)) lead->advice.push_back(std::move(*flag));
}

// A fleet has the same settings on many hosts: a few are reported, and the rest counted.
class SettingWarnings {
 public:
  explicit SettingWarnings(const std::vector<Finding>& earlier) {
    for (const Finding& finding : earlier) {
      if (finding.kind == "p2p_blocked") covered_.insert("p2p_at_risk");
      if (finding.kind == "shared_gpu" || finding.kind == "pcie_error")
        covered_.insert(finding.kind);
    }
  }

  void add(const Snapshot& host, std::optional<Finding> finding) {
    if (!finding || covered_.contains(finding->kind)) return;
    std::vector<std::string>& hosts = hosts_by_kind_[finding->kind];
    hosts.push_back(host.name);
    if (hosts.size() <= kMostOfKind) findings_.push_back(std::move(*finding));
  }

  void move_to(std::vector<Finding>& findings) {
    for (Finding& finding : findings_) {
      std::vector<std::string>& hosts = hosts_by_kind_[finding.kind];
      if (hosts.size() > kMostOfKind) {
        hosts.erase(hosts.begin(), hosts.begin() + kMostOfKind);
        finding.evidence.push_back(fmt::format("Likewise on {}.", listed(hosts, 8)));
        hosts.clear();
      }
      findings.push_back(std::move(finding));
    }
  }

 private:
  static constexpr std::size_t kMostOfKind = 3;
  std::set<std::string> covered_;
  std::map<std::string, std::vector<std::string>> hosts_by_kind_;
  std::vector<Finding> findings_;
};

void check_settings(const Snapshot& host, const Tenants& tenants, bool stalled,
                    SettingWarnings& warnings) {
  const PciDevices gpus = gpus_of(hardware_of(host), tenants);
  warnings.add(host, check_peer_paths(host, gpus, tenants));
  const bool spans_hosts = std::any_of(tenants.begin(), tenants.end(), [&](const Tenant& tenant) {
    return tenant.process->world_size > static_cast<int>(tenants.size());
  });
  if (spans_hosts) warnings.add(host, check_nic_paths(host, gpus));
  warnings.add(host, check_links(host, gpus));
  warnings.add(host, check_error_counters(host, gpus));
  warnings.add(host, check_sharing(host, gpus));
  // Only ranks on one host share memory, and once they run, they have had enough.
  const bool failed = std::any_of(tenants.begin(), tenants.end(), [](const Tenant& tenant) {
    return tenant.process->fault || !tenant.process->failed_calls.empty();
  });
  if (tenants.size() > 1 && (stalled || failed)) warnings.add(host, check_shared_memory(host));
}

}  // namespace

void add_hardware_findings(const std::vector<Snapshot>& hosts, const std::vector<Stall>& stalls,
                           std::vector<Finding>& findings) {
  std::vector<Finding> causes;
  std::unordered_set<const Process*> stalled;
  for (const Stall& stall : stalls) {
    judge_stall(stall, findings, causes);
    for (const StalledRank& rank : stall.ranks) stalled.insert(rank.process);
  }
  findings.insert(findings.begin(), causes.begin(), causes.end());

  SettingWarnings warnings(findings);
  causes.clear();
  for (const Snapshot& host : hosts) {
    Tenants tenants = tenants_of(host);
    const auto is_stalled = [&](const Tenant& tenant) { return stalled.contains(tenant.process); };
    check_settings(host, tenants, std::any_of(tenants.begin(), tenants.end(), is_stalled),
                   warnings);
    std::erase_if(tenants, is_stalled);
    std::optional<Finding> fault = judge_faults_without_stall(host, tenants);
    if (fault && fault->severity == Severity::error) {
      causes.push_back(std::move(*fault));
    } else {
      warnings.add(host, std::move(fault));
    }
  }
  causes.resize(std::min(causes.size(), kMostLines));
  findings.insert(findings.begin(), causes.begin(), causes.end());
  warnings.move_to(findings);
}

}  // namespace gputrace::diagnose
