#pragma once

#include <string>
#include <vector>

#include "diagnose/activity.h"
#include "diagnose/rules/rules.h"

// What the rules that name a rank have in common.
namespace gputrace::diagnose {

// A finding against `culprits`, with the ranks that wait for them and the evidence that they do.
// Its confidence is that of the evidence. The summary and the advice are left to the rule.
Finding blame(const Case& c, std::string kind, const Ranks& culprits);

// "launched AllReduce #38 (4 MiB, float32)", to follow "never". Empty if nobody waits for the rank.
std::string omission(const Case& c, const Rank& culprit);

// " Ranks 0-1 and 3-7 wait for it." Empty if nobody waits.
std::string who_waits(const Case& c, const Ranks& culprits);

// Adds " It is sleeping at train.py:88." to the summary, with its evidence, advice and workers.
void explain_activity(Finding& finding, const Ranks& culprits);

// The roots that no earlier finding names.
template <typename Predicate>
Ranks unblamed_roots(const Case& c, Predicate predicate) {
  Ranks found;
  for (const Rank* rank : c.waits.roots()) {
    if (predicate(*rank) && !c.blames(*rank)) found.push_back(rank);
  }
  return found;
}

// For a finding that says that something does not move: a short watch cannot make that certain.
void allow_for_short_watch(const Job& job, Finding& finding);

// "Ranks 0-1 wait in cuStreamSynchronize at train.py:90.", a line for each place.
std::vector<std::string> where_they_wait(const Ranks& ranks);

// "communicator 1218e0b2 (8 ranks)".
std::string name_of(const Group& group);

// Ranks that should be on a host that we saw, and are not.
struct Gap {
  const Snapshot* host;
  int rank;
};
std::vector<Gap> find_gaps(const Job& job);
void blame_gaps(const std::vector<Gap>& gaps, Finding& finding);
// "rank 2 (node-3)".
std::string name_of(const std::vector<Gap>& gaps);

}  // namespace gputrace::diagnose
