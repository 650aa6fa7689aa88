#include <fmt/format.h>

#include <algorithm>

#include "diagnose/rules/blame.h"
#include "diagnose/rules/transfers.h"
#include "diagnose/words.h"

namespace gputrace::diagnose {
namespace {

struct Link {
  const Rank* from;
  const Rank* to;
  const Transfer* send;  // null once the sender is done
  const Transfer* receive;
  bool data_waits;  // at the sender; otherwise it was sent and never came
};

const Transfer* send_to(const Communicator& communicator, int peer) {
  const auto found = std::ranges::find_if(*communicator.transfers, [&](const Transfer& transfer) {
    return transfer.direction == "send" && transfer.peer == peer;
  });
  return found == communicator.transfers->end() ? nullptr : &*found;
}

std::optional<Link> stopped_link(const Job& job, const Group& group, const Member& receiver,
                                 const Transfer& receive) {
  const bool has_room = receive.direction == "recv" && receive.posted > receive.received;
  const Member* sender = has_room && receive.peer ? group.find(*receive.peer) : nullptr;
  if (sender == nullptr || !sender->communicator->transfers) return std::nullopt;
  Link link{&job.ranks[sender->rank], &job.ranks[receiver.rank],
            send_to(*sender->communicator, *receiver.communicator->rank), &receive, false};
  if (link.send == nullptr) {
    const bool launched =
        receive.position && launched_total(*sender->communicator) >= receive.position;
    return launched || receive.received > 0 ? std::optional(link) : std::nullopt;
  }
  const Transfer& send = *link.send;
  link.data_waits = send.done < std::max(send.transmitted, send.gpu_ready.value_or(0));
  const bool lost =
      send.position && receive.position &&
      std::pair(send.position, send.done) > std::pair(receive.position, receive.received);
  return link.data_waits || lost ? std::optional(link) : std::nullopt;
}

std::string describe_link(const Link& link) {
  const std::string sent =
      link.send == nullptr
          ? "has sent everything"
          : fmt::format("has sent {} of {} steps, with {} ready", link.send->done, link.send->steps,
                        std::max(link.send->transmitted, link.send->gpu_ready.value_or(0)));
  return fmt::format("{} {}; {} has received {} and has room for {} more.",
                     capitalised(name_of({link.from})), sent, name_of({link.to}),
                     link.receive->received, link.receive->posted - link.receive->received);
}

// The one rank that every stopped link touches, if there are several links and such a rank.
const Rank* common_end(const std::vector<Link>& links) {
  const auto touches_all = [&](const Rank* rank) {
    return std::ranges::all_of(links,
                               [&](const Link& l) { return l.from == rank || l.to == rank; });
  };
  if (touches_all(links[0].from) == touches_all(links[0].to)) return nullptr;
  return touches_all(links[0].from) ? links[0].from : links[0].to;
}

Finding stopped_transfer(const Case& c, const Group& group, const Front& front,
                         const std::vector<Link>& links) {
  const Link& first = links.front();
  Ranks ends;
  std::vector<std::string> lines;
  for (const Link& link : links) {
    ends.insert(ends.end(), {link.from, link.to});
    lines.push_back(describe_link(link));
  }
  if (const Rank* common = common_end(links)) ends = {common};
  std::ranges::sort(ends);
  ends.erase(std::unique(ends.begin(), ends.end()), ends.end());
  Finding finding{.kind = "transfer_stalled",
                  .severity = Severity::error,
                  .confidence = first.data_waits ? Confidence::likely : Confidence::possible,
                  .communicator = group.id,
                  .position = front.operation.position,
                  .culprits = culprits_of(ends),
                  .waiting_ranks = numbers_of(ranks_where(c.job, [&](const Rank& rank) {
                    return rank.waits() && !std::ranges::binary_search(ends, &rank);
                  }))};
  finding.summary = fmt::format(
      "Data stopped on its way from {} to {}{}, in {}. Both ends launched it, so look at the "
      "network between them.",
      name_in_full({first.from}), name_in_full({first.to}),
      links.size() > 1 ? fmt::format(", one of {} such links", links.size()) : "",
      describe(front.operation));
  append_some(finding.evidence, std::move(lines));
  finding.advice.push_back(fmt::format(
      "Check the link state and error counters of the NICs and switch ports of {}, and any "
      "firewall. `sudo gputrace doctor` there shows PCIe and link faults.",
      first.from->host->name == first.to->host->name
          ? first.from->host->name
          : first.from->host->name + " and " + first.to->host->name));
  return finding;
}

}  // namespace

void add_transfer_stalled(Case& c) {
  if (!c.job.stalled() || c.has_error()) return;
  for (const Group& group : c.job.groups) {
    const auto front = stalled_front(c, group);
    if (!front) continue;
    std::vector<Link> links;
    for (const Member* member : front->members) {
      for (const Transfer* receive : current_transfers(*member->communicator)) {
        if (const auto link = stopped_link(c.job, group, *member, *receive)) links.push_back(*link);
      }
    }
    if (std::ranges::any_of(links, &Link::data_waits)) {
      std::erase_if(links, [](const Link& link) { return !link.data_waits; });
    }
    if (links.empty()) continue;
    c.findings.push_back(stopped_transfer(c, group, *front, links));
    allow_for_short_watch(c.job, c.findings.back());
    return;
  }
}

}  // namespace gputrace::diagnose
