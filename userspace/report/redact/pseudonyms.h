#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace gputrace::report {

// Makes up a name for each private one, and puts it in that one's place in any text.
class Pseudonyms {
 public:
  // "host-3": the same for the same `sort` and `name`. From now on `scrub` replaces `name` too.
  const std::string& of(std::string_view sort, std::string_view name);
  // Has `scrub` replace `name` as well, as a host's name without its domain.
  void alias(std::string_view name, const std::string& pseudonym);

  // "/dir-1/train.py", "/dir-2/site-packages/torch/_tensor.py", "/dir-3/file-1.pt", "/dev/nvidia0".
  std::string of_path(std::string_view path);

  // Replaces the known names, and whatever looks like a path, an address, a UUID or a serial.
  std::string scrub(std::string_view text);

 private:
  struct Match {
    std::size_t length;
    std::string replacement;
  };
  using Names = std::map<std::string, std::string, std::less<>>;

  const std::string& number(std::string_view sort, std::string_view name);
  std::string replace_all(std::string_view text, bool with_paths);
  std::optional<Match> known_name(std::string_view before, std::string_view rest) const;
  std::optional<Match> private_shape(std::string_view before, std::string_view rest);
  std::string of_file_name(std::string_view name);

  std::map<std::string, Names, std::less<>> by_sort_;
  Names known_;
  std::set<std::size_t, std::greater<>> known_lengths_;
};

}  // namespace gputrace::report
