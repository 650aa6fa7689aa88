#pragma once

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "base/input_file.h"
#include "nccl/communicator_fields.h"
#include "nccl/communicator_reader.h"

// A file of tests/nccl_memory/record, whole or trimmed. tests/data/nccl/README.md has the format.
namespace gputrace::nccl {

class RecordedMemory final : public host::Memory {
 public:
  using Range = std::pair<std::uint64_t, std::uint64_t>;

  // Whole pages are readable, as in a process.
  void add_zeros(std::uint64_t address, std::uint64_t size) {
    for (auto page = address / kPage; page * kPage < address + size; ++page) pages_[page];
  }

  void set(std::uint64_t address, std::byte value) {
    auto& page = pages_.at(address / kPage);
    page.resize(kPage);
    page[address % kPage] = value;
  }

  std::size_t read_some(std::uint64_t address, std::span<std::byte> into) const override {
    const auto page = pages_.find(address / kPage);
    if (page == pages_.end()) return 0;
    into = into.first(std::min<std::size_t>(into.size(), kPage - address % kPage));
    std::ranges::fill(into, std::byte{});
    if (!page->second.empty())
      std::memcpy(into.data(), &page->second[address % kPage], into.size());
    ranges_read_.emplace(address, into.size());
    return into.size();
  }

  const std::set<Range>& ranges_read() const { return ranges_read_; }

 private:
  static constexpr std::uint64_t kPage = 4096;

  std::map<std::uint64_t, std::vector<std::byte>> pages_;  // empty where all is 0
  mutable std::set<Range> ranges_read_;
};

struct RecordedRank {
  struct Call {
    std::string state;  // "queued", "reached" or "finished"
    std::string function;
    std::vector<int> arguments;
  };

  std::string hang;
  int rank = 0;
  std::uint64_t communicator = 0;
  std::uint64_t bias = 0;
  std::vector<Call> calls;
  std::vector<host::Mapping> mappings;
  std::string description;  // its lines, but for its memory
  RecordedMemory memory;

  // Null if no communicator is there.
  std::optional<Communicator> read(const Build& build) const {
    const PagedMemory paged(memory, mappings, SIZE_MAX);
    const Object object(paged, communicator);
    if (!is_communicator(object, build.layout)) return std::nullopt;
    return CommunicatorReader().read(object, {paged, memory, build, bias}, true).found;
  }
};

struct Recording {
  Build build;
  std::vector<RecordedRank> ranks;

  static Result<Recording> open(const std::string& path) {
    auto file = InputFile::open(path);
    if (!file) return propagate(file);
    Recording recording;
    const auto read =
        file->read_lines([&](std::string_view line) { recording.add(std::string(line)); });
    if (!read) return propagate(read);
    recording.build.counter = reliable_counter(recording.build.layout, recording.build.version);
    return recording;
  }

 private:
  void add(const std::string& line) {
    std::istringstream words(line);
    std::string key;
    words >> key;
    if (key == "version") {
      words >> build.version;
    } else if (key == "transport") {
      words >> std::hex >> build.shared_memory_transport.start >>
          build.shared_memory_transport.size;
    } else if (key == "member") {
      words >> key;
      for (const auto& [member, paths] : member_names()) {
        StructMember& place = build.layout.*member;
        if (paths.substr(0, paths.find('|')) == key)
          words >> place.offset >> place.size >> place.elements;
      }
    } else if (key == "zeros" || key == "bytes") {
      add_memory(key == "zeros", words);
    } else {
      if (key == "hang") ranks.emplace_back();
      ranks.back().description += line + "\n";
      describe(ranks.back(), key, words);
    }
  }

  void add_memory(bool is_zeros, std::istream& words) {
    std::uint64_t address = 0;
    std::string digits;
    words >> std::hex >> address >> digits;
    RecordedMemory& memory = ranks.back().memory;
    if (is_zeros) return memory.add_zeros(address, std::stoull(digits, nullptr, 16));
    for (std::size_t at = 0; at < digits.size(); at += 2) {
      memory.set(address + at / 2,
                 static_cast<std::byte>(std::stoi(digits.substr(at, 2), nullptr, 16)));
    }
  }

  static void describe(RecordedRank& rank, const std::string& key, std::istream& words) {
    if (key == "hang") words >> rank.hang >> rank.rank;
    if (key == "communicator") words >> std::hex >> rank.communicator;
    if (key == "bias") words >> std::hex >> rank.bias;
    if (key == "mapping") {
      host::Mapping& mapping = rank.mappings.emplace_back();
      words >> std::hex >> mapping.start >> mapping.end >> mapping.path;
    } else if (key == "call") {
      RecordedRank::Call& call = rank.calls.emplace_back();
      words >> call.state >> call.function;
      for (int argument = 0; words >> argument;) call.arguments.push_back(argument);
    }
  }
};

}  // namespace gputrace::nccl
