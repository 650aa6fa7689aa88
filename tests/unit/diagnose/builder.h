#pragma once

#include <ostream>
#include <set>
#include <string>
#include <vector>

#include "model/document.h"

namespace gputrace {

void PrintTo(const Finding& finding, std::ostream* out);

}  // namespace gputrace

namespace gputrace::testing {

inline constexpr Nanos kNow = 1'800'000'000 * kSecond;

// Snapshots of a PyTorch job, as a live trace of 30 s would give them. Rank r is pid 1000 + r, on
// GPU r % per_host of "node-<r / per_host>". At first every rank trains, and has launched 37
// all-reduces on the communicator "world".
class JobBuilder {
 public:
  explicit JobBuilder(int ranks, int per_host = 8, const std::string& name = "job");

  Snapshot& host_of(int rank) { return hosts[rank / per_host_]; }
  Process& process(int rank);
  Thread& thread(int rank) { return process(rank).threads[0]; }
  Communicator& comm(int rank, const std::string& id = "world");

  void add_communicator(const std::string& id, const std::vector<int>& ranks);
  // One more collective, send or receive of 4 MiB, with its history.
  Operation& launch(int rank, const std::string& operation = "AllReduce",
                    const std::string& id = "world", std::optional<int> peer = std::nullopt);

  // What the rank has done for the last 12 s.
  void wait(int rank, const std::string& function = "cuStreamSynchronize");
  void sleep(int rank);
  void compute(int rank);
  void wait_for_loader(int rank);
  void end(int rank, Exit exit);

  // Every rank but these launches one more all-reduce and waits.
  void hang_without(const std::set<int>& ranks);
  // An idle loader worker.
  Process& add_worker(int rank);
  // Forgets all that only probes could have seen before the hang.
  void attach_late();

  Document diagnose() const;

  std::vector<Snapshot> hosts;

 private:
  void settle(int rank, std::vector<PythonFrame> innermost, int line);

  int ranks_;
  int per_host_;
  Nanos clock_ = kNow - 20 * kSecond;
};

std::vector<std::string> kinds(const Document& document);
std::set<int> culprit_ranks(const Finding& finding);
// Of all findings.
std::set<int> blamed(const Document& document);
bool has_error(const Document& document);

}  // namespace gputrace::testing
