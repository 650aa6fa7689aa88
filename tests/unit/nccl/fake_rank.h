#pragma once

#include <map>
#include <string_view>

#include "nccl/history.h"

namespace gputrace::nccl {

// Feeds a History what the probes and the reader would, for one communicator of one process.
struct FakeRank {
  static constexpr std::uint64_t kStream = 0x5000;
  using Named = std::map<char, std::uint64_t>;

  CallEvent enter(std::string_view symbol, Named named = {}) {
    named.insert({{'c', address}, {'s', kStream}, {'t', 7}, {'n', 1024}});
    CallEvent event{
        .tid = tid, .symbol = symbol, .function = find_function(symbol), .entered_ns = ++now};
    const std::string_view letters = event.function->parameters;
    for (std::size_t index = 0; index < letters.size(); ++index) {
      event.arguments[index] = named[letters[index]];
    }
    if (has_counter && letters.find('c') != std::string::npos) event.launched_before = counter;
    if (probed) history.on_call(event);
    return event;
  }

  void leave(CallEvent event, int result = 0) {
    event.returned_ns = ++now;
    event.result = result;
    event.created = address;
    if (probed) history.on_call(event);
  }

  void call(std::string_view symbol, const Named& named = {}) { leave(enter(symbol, named)); }

  CallEvent enter_init(std::uint64_t unique_id = 0xabcdef) {
    counter = 0;
    return enter("ncclCommInitRank", {{'C', 0x7ff0}, {'N', size}, {'R', rank}, {'I', unique_id}});
  }
  void init(std::uint64_t unique_id = 0xabcdef) { leave(enter_init(unique_id)); }

  void all_reduce(std::uint64_t count = 1024) {
    enter("ncclAllReduce", {{'n', count}});
    ++counter;
  }

  void gap() { history.on_gap(++now); }

  Reading reading() {
    Communicator found{.id = id, .address = format_address(address), .rank = rank, .size = size};
    found.launched_total = counter;
    if (counter > 0) found.launched["AllReduce"] = counter;
    return {.began_ns = ++now, .ended_ns = ++now, .communicators = {{address, found}}};
  }
  void read() { history.on_reading(reading()); }

  Communicator last() const { return history.communicators(now).back(); }

  // 0 for none.
  std::vector<std::uint64_t> positions() const {
    std::vector<std::uint64_t> all;
    for (const Operation& operation : last().operations)
      all.push_back(operation.position.value_or(0));
    return all;
  }

  int rank = 0;
  int size = 2;
  bool has_counter = true;
  bool probed = true;
  int tid = 100;
  std::string id = "hash";
  std::uint64_t address = 0x1000;
  std::uint64_t counter = 0;
  Nanos now = 0;
  History history;
};

}  // namespace gputrace::nccl
