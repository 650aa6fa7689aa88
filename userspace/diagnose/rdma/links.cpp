#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "analysis/rdma.h"
#include "base/units.h"
#include "diagnose/hardware/site.h"
#include "diagnose/rdma/port_words.h"
#include "diagnose/rdma/rdma.h"
#include "diagnose/rules/blame.h"

namespace gputrace::diagnose {
namespace {

using analysis::PairEnd;
using Ends = std::vector<const PairEnd*>;

// A port that is down over two readings this far apart did not merely blink.
constexpr Nanos kStaysDown = kSecond;
// The agent reads the ports this seldom, and a pair retries for about as long before it fails.
constexpr Nanos kNoticedWithin = kMinute;

template <typename Test>
Ends ends_where(const std::vector<PairEnd>& ends, Test test) {
  Ends found;
  for (const PairEnd& end : ends) {
    if (test(end)) found.push_back(&end);
  }
  return found;
}

bool has_ended(const Rank& rank) {
  return rank.state == RankState::exited;
}

// Gloo and the store do not use verbs.
bool may_be_held_by_a_link(const Job& job) {
  return std::ranges::any_of(job.ranks, [](const Rank& rank) {
    return (rank.stuck && !rank.waits_on_cpu) ||
           (has_ended(rank) && rank.process->exit && rank.process->exit->status != 0);
  });
}

bool is_recent(const Job& job, const PairEnd& end, std::optional<Nanos> time) {
  return time &&
         analysis::time_between(*time, end.rank->process->queue_pairs->time_ns) - kNoticedWithin <=
             job.stalled_ns.value_or(0);
}

bool has_grown(const Job& job, const PairEnd& end, RdmaTrouble kind) {
  return std::ranges::any_of(end.port->counters, [&](const RdmaCounter& counter) {
    return counter.kind == kind && is_recent(job, end, counter.grew_time_ns);
  });
}

bool port_retries(const Job& job, const PairEnd& end) {
  return has_grown(job, end, RdmaTrouble::timeout) || has_grown(job, end, RdmaTrouble::gave_up);
}

bool is_unacknowledged(const PairEnd& end) {
  return end.connection != nullptr && end.connection->unacknowledged > 0 && is_idle(end);
}

// A pair whose other end was destroyed or has failed retries just as it does over a dead link.
bool other_end_listens(const PairEnd& end) {
  return end.other != nullptr && !has_ended(*end.other->rank) &&
         end.other->rank->state != RankState::leaving && !end.other->pair->failed;
}

// Both ends were seen, and what the one sends does not get through.
bool is_cut_off(const Job& job, const PairEnd& end) {
  if (!other_end_listens(end)) return false;
  const bool retries = port_retries(job, end);
  if (packets_lost(end) == 0) return retries && (end.pair->failed || is_unacknowledged(end));
  // The NIC also refuses packets for which the program has posted no buffer.
  const bool may_be_refused = !end.other->rank->waits() ||
                              has_grown(job, end, RdmaTrouble::not_ready) ||
                              has_grown(job, *end.other, RdmaTrouble::not_ready);
  return retries || !may_be_refused;
}

bool has_work(const PairEnd& end) {
  return end.pair->failed || is_unacknowledged(end) || packets_lost(end) > 0;
}

// The job needs this end's port, and it is down, or went down and broke the connection.
bool has_lost_its_port(const Case& c, const PairEnd& end) {
  const bool other_has_work = end.other != nullptr && has_work(*end.other);
  if (end.port->is_down()) {
    // Ranks that wait for an absent one have transfers open too.
    const bool awaits_data =
        end.connection != nullptr && c.job.waits.roots().empty() && c.explained == Explained::no;
    return has_work(end) || other_has_work || awaits_data;
  }
  return is_recent(c.job, end, end.port->down_time_ns) &&
         (end.pair->failed || (end.other != nullptr && end.other->pair->failed));
}

// A port with no cable is down too, and has always been.
bool has_lost(const Rank& rank, const RdmaPort& port) {
  if (port.state != PortState::down) return false;
  if (port.down_time_ns && rank.host->time_ns &&
      analysis::time_between(*port.down_time_ns, *rank.host->time_ns) - kNoticedWithin <=
          rank.waited_ns) {
    return true;
  }
  const auto& own = rank.process->queue_pairs;
  return port.connected_queue_pairs > 0 ||
         (own && std::ranges::any_of(own->pairs, [&](const QueuePair& pair) {
            return pair.device == port.device && pair.port == port.port;
          }));
}

// One end on each port, the first that knows most about its peer.
Ends one_for_each_port(const Ends& ends) {
  const auto knows = [](const PairEnd* end) {
    return std::pair(end->other != nullptr, end->connection != nullptr);
  };
  Ends chosen;
  std::map<const RdmaPort*, std::size_t> places;
  for (const PairEnd* end : ends) {
    const auto [place, is_new] = places.emplace(end->port, chosen.size());
    if (is_new) chosen.push_back(end);
    if (knows(end) > knows(chosen[place->second])) chosen[place->second] = end;
  }
  return chosen;
}

// "rank 1 (node-1, pid 7) on mlx5_0 port 1"
std::string name_end(const PairEnd& end) {
  return fmt::format("{} on {}", name_in_full({end.rank}), name_port(*end.port));
}

std::string name_other_end(const PairEnd& end) {
  if (end.other != nullptr) return name_end(*end.other);
  if (end.peer != nullptr) return name_in_full({end.peer});
  if (end.connection == nullptr) return "a peer that we cannot name";
  return fmt::format("rank {} of {}, which we did not see", end.connection->peer,
                     label_of(*end.group));
}

std::string describe_pair(const PairEnd& end) {
  std::vector<std::string> facts;
  if (end.pair->failed) facts.emplace_back("it is in the error state");
  if (const int lost = packets_lost(end))
    facts.push_back(fmt::format("{} of its packets never arrived", format_count(lost)));
  if (is_unacknowledged(end)) {
    facts.push_back(fmt::format("NCCL has {} steps unacknowledged on its connection",
                                end.connection->unacknowledged));
  }
  if (is_idle(end))
    facts.push_back("it has not advanced for at least " + format_duration(*end.pair->idle_ns));
  return fmt::format("Queue pair {} of {} leads to {} of {}{}{}.", end.pair->number,
                     name_of({end.rank}), end.pair->peer_number,
                     end.peer != nullptr ? name_of({end.peer}) : "its peer",
                     facts.empty() ? "" : ": ", fmt::join(facts, "; "));
}

// Everything but the culprits, the advice and the end of the summary.
Finding finding_on_links(const Case& c, FindingKind kind, Confidence confidence, const Ends& ends) {
  Finding finding{.kind = kind, .severity = Severity::error, .summary = "The job failed."};
  if (c.job.has_stuck_rank()) finding = finding_about(describe_stall(c.job, c.explained), kind);
  finding.confidence = confidence;
  std::vector<std::string> ports;
  std::vector<std::string> pairs;
  std::set<const void*> told;
  for (const PairEnd* end : ends) {
    for (const PairEnd* side : {end, end->other}) {
      if (side == nullptr) continue;
      if (told.insert(side->port).second)
        ports.push_back(describe_port(*side->rank->host, *side->port));
      if ((side == end || has_work(*side)) && told.insert(side).second)
        pairs.push_back(describe_pair(*side));
    }
  }
  append_some(finding.evidence, std::move(ports));
  append_some(finding.evidence, std::move(pairs));
  return finding;
}

void blame_ends(const Case& c, const Ends& ends, Finding& finding) {
  std::set<std::pair<const Rank*, const RdmaPort*>> blamed;
  for (const PairEnd* end : ends) blamed.emplace(end->rank, end->port);
  Ranks ranks;
  for (const auto& [rank, port] : blamed) {
    ranks.push_back(rank);
    if (finding.culprits.size() < kMostCulprits)
      finding.culprits.push_back(with_port(culprit_of(*rank), *port));
  }
  finding.waiting_ranks = numbers_of(waiting_besides(c.job, ranks));
}

Finding lost_port(const Case& c, const Ends& ends, Confidence confidence) {
  const Ends ports = one_for_each_port(ends);
  const PairEnd& first = *ports.front();
  Finding finding = finding_on_links(c, FindingKind::nic_error, confidence, ends);
  finding.summary += fmt::format(
      " On {}, {} {}. It connects {} to {}.", first.rank->host->name, name_port(*first.port),
      first.port->is_down() ? describe_port_state(*first.port) : "went down, and is back",
      name_in_full({first.rank}), name_other_end(first));
  if (ports.size() > 1)
    finding.summary += fmt::format(" It is one of {} such ports.", ports.size());
  const std::size_t hosts = count_hosts_that_lost_a_port(c.jobs);
  if (hosts > 1 && first.port->state == PortState::down) {
    finding.summary += fmt::format(" Ports are down on {} hosts, which points to a switch.", hosts);
    finding.advice.emplace_back(
        "Check the switch that these ports lead to, and its power, before you drain any host. "
        "Restart the job once they are active.");
    return finding;
  }
  finding.advice.push_back(advice_for_port(*first.rank->host, *first.port));
  finding.advice.push_back(fmt::format(
      "Restart the job once the port is sound, or without that host. `NCCL_IB_HCA=^={}` keeps NCCL "
      "off the device, at the cost of its bandwidth.",
      first.port->device));
  return finding;
}

// The ends on the one port that every link touches, if there is such a port; else all ends.
Ends suspects_among(const Ends& senders) {
  Ends all;
  std::map<const RdmaPort*, std::size_t> links;
  for (const PairEnd* sender : senders) {
    all.insert(all.end(), {sender, sender->other});
    for (const RdmaPort* port : std::set{sender->port, sender->other->port}) ++links[port];
  }
  std::erase_if(links, [&](const auto& entry) { return entry.second < senders.size(); });
  if (links.size() == 1)
    std::erase_if(all, [&](const PairEnd* end) { return !links.contains(end->port); });
  return all;
}

std::string advice_for_path(const PairEnd& end) {
  return end.port->link_layer == "InfiniBand"
             ? "Check the switches between the two ports: `ibqueryerrors` lists their errors, and "
               "`ib_write_bw` between the two hosts tests the path."
             : "Check the path between the two ports: routes, MTU, filters on UDP port 4791, and "
               "pause storms. `ib_write_bw` between the two hosts tests it.";
}

Finding stopped_pairs(const Case& c, const Ends& senders) {
  const PairEnd& first = *senders.front();
  const Ends suspects = suspects_among(senders);
  std::set<std::set<const RdmaPort*>> paths;
  for (const PairEnd* sender : senders) paths.insert({sender->port, sender->other->port});
  Finding finding = finding_on_links(c, FindingKind::transfer_stalled, Confidence::likely, senders);
  finding.summary += fmt::format(" Data stopped on its way from {} to {}.", name_end(first),
                                 name_other_end(first));
  if (paths.size() > 1) {
    const Ends ports = one_for_each_port(suspects);
    finding.summary += fmt::format(
        " It is one of {} such paths{}.", paths.size(),
        ports.size() == 1 ? fmt::format(", all through {} of {}", name_port(*ports[0]->port),
                                        ports[0]->rank->host->name)
                          : "");
  }
  blame_ends(c, suspects, finding);
  finding.advice.push_back(advice_for_path(first));
  return finding;
}

// A port's counters are this job's only if nobody else has a connection on it.
Ends unanswered_senders(const Job& job, const std::vector<PairEnd>& ends) {
  std::map<const RdmaPort*, int> own;
  for (const PairEnd& end : ends) ++own[end.port];
  Ends found = ends_where(ends, [&](const PairEnd& end) {
    if (end.other != nullptr || (end.peer != nullptr && !end.peer->waits())) return false;
    return end.pair->failed || is_unacknowledged(end);
  });
  if (!found.empty()) return found;
  return one_for_each_port(ends_where(ends, [&](const PairEnd& end) {
    return end.other == nullptr && is_idle(end) && port_retries(job, end) &&
           end.port->connected_queue_pairs == own[end.port];
  }));
}

Finding unanswered_pairs(const Case& c, const Ends& senders) {
  const PairEnd& first = *senders.front();
  const bool is_known = has_work(first);
  Finding finding =
      finding_on_links(c, FindingKind::transfer_stalled, Confidence::possible, senders);
  // The port's counters do not say which of its pairs retries.
  if (!is_known)
    std::erase_if(finding.evidence, [](const auto& line) { return line.starts_with("Queue"); });
  finding.summary +=
      is_known ? fmt::format(" Data from {} gets no answer from {}.", name_end(first),
                             name_other_end(first))
               : fmt::format(" On {}, {}, which only this job uses, retries and gets no answer.",
                             first.rank->host->name, name_port(*first.port));
  finding.summary += " The network may have failed, or the other end may be gone.";
  for (const PairEnd* end : one_for_each_port(senders)) {
    if (finding.culprits.size() < kMostCulprits)
      finding.culprits.push_back(culprit_port(*end->rank->host, *end->port));
  }
  finding.advice.push_back(advice_for_path(first));
  return finding;
}

}  // namespace

Findings rdma_fault(const Case& c) {
  if (!may_be_held_by_a_link(c.job)) return {};
  const std::vector<PairEnd> ends = analysis::find_pair_ends(c.job);
  const Ends lost = ends_where(ends, [&](const PairEnd& end) { return has_lost_its_port(c, end); });
  if (!lost.empty()) {
    Finding finding = lost_port(c, lost, Confidence::likely);
    blame_ends(c, lost, finding);
    return {finding};
  }
  const Ends cut = ends_where(ends, [&](const PairEnd& end) { return is_cut_off(c.job, end); });
  if (cut.empty()) return {};
  return {stopped_pairs(c, cut)};
}

Findings rdma_suspicion(const Case& c) {
  if (!c.job.has_stuck_rank() || !may_be_held_by_a_link(c.job) || !c.job.waits.roots().empty() ||
      c.explained != Explained::no) {
    return {};
  }
  const std::vector<PairEnd> ends = analysis::find_pair_ends(c.job);
  const Ends down = ends_where(ends, [](const PairEnd& end) { return end.port->is_down(); });
  if (!down.empty()) {
    Finding finding = lost_port(c, down, Confidence::possible);
    finding.summary += " We saw no work wait for it.";
    for (const PairEnd* end : one_for_each_port(down)) {
      if (finding.culprits.size() < kMostCulprits)
        finding.culprits.push_back(culprit_port(*end->rank->host, *end->port));
    }
    return {finding};
  }
  const Ends senders = unanswered_senders(c.job, ends);
  if (senders.empty()) return {};
  return {unanswered_pairs(c, senders)};
}

void add_rdma_notes(const Case& c, Finding& lead) {
  const std::vector<PairEnd> ends = analysis::find_pair_ends(c.job);
  if (ends.empty()) return;
  const CulpritSet culprits(lead);
  std::vector<std::string> lines;
  for (const PairEnd* end : one_for_each_port(ends_where(ends, [&](const PairEnd& one) {
         return one.port->is_down() || port_retries(c.job, one) ||
                (lead.kind == FindingKind::transfer_stalled && culprits.contains(*one.rank));
       }))) {
    lines.push_back(fmt::format("{} The job has queue pairs there.",
                                describe_port(*end->rank->host, *end->port)));
  }
  const auto is_sound = [](const PairEnd& end) {
    return end.port->state == PortState::active && !end.pair->failed;
  };
  if (lines.empty() && lead.kind == FindingKind::unexplained_stall &&
      std::ranges::all_of(ends, is_sound)) {
    lines.push_back(
        fmt::format("Of the job's {} RDMA queue pairs that we saw, none has failed, and their "
                    "ports are active.",
                    ends.size()));
  }
  append_some(lead.evidence, std::move(lines));
}

std::size_t count_hosts_that_lost_a_port(const std::vector<Job>& jobs) {
  std::set<const Snapshot*> hosts;
  // Containers of one machine each report its ports, under a host name of their own.
  std::set<std::tuple<std::string, int, std::string>> counted;
  for (const Job& job : jobs) {
    for (const Rank& rank : job.ranks) {
      if (!rank.host->rdma) continue;
      for (const RdmaPort& port : rank.host->rdma->ports) {
        if (!has_lost(rank, port)) continue;
        if (!port.address || counted.emplace(port.device, port.port, *port.address).second)
          hosts.insert(rank.host);
      }
    }
  }
  return hosts.size();
}

std::vector<std::string> hosts_with_dead_port(const Job& job, const Finding& lead) {
  std::set<std::tuple<std::optional<std::string>, std::optional<std::string>, std::optional<int>>>
      named;
  for (const Culprit& one : lead.culprits) named.emplace(one.host, one.rdma_device, one.rdma_port);
  std::set<std::string> hosts;
  for (const Rank& rank : job.ranks) {
    if (!rank.host->rdma) continue;
    for (const RdmaPort& port : rank.host->rdma->ports) {
      // One that waits for the subnet manager is not at fault.
      if (port.state == PortState::down && port.state_ns >= kStaysDown &&
          named.contains({rank.host->name, port.device, port.port})) {
        hosts.insert(rank.host->name);
      }
    }
  }
  return {hosts.begin(), hosts.end()};
}

}  // namespace gputrace::diagnose
