#pragma once

#include <fmt/format.h>

#include <concepts>
#include <string>
#include <string_view>

namespace gputrace::report {

// A piece of a page. Markup can only come from a literal: any other string goes in as text.
class Html {
 public:
  class Literal {
   public:
    consteval Literal(const char* text) : text_(text) {}  // NOLINT(google-explicit-constructor)
    std::string_view text() const { return text_; }

   private:
    std::string_view text_;
  };

  Html() = default;
  template <typename... Args>
  explicit Html(Literal markup, const Args&... args) {
    add(markup, args...);
  }

  // Fills each {} of `markup`: with a number, with another Html, or with a string, escaped.
  template <typename... Args>
  Html& add(Literal markup, const Args&... args) {
    text_ += fmt::format(fmt::runtime(markup.text()), filling(args)...);
    return *this;
  }

  bool empty() const { return text_.empty(); }
  const std::string& str() const { return text_; }

 private:
  static std::string escape(std::string_view text);

  template <typename T>
  static auto filling(const T& value) {
    if constexpr (std::same_as<T, Html>) {
      return std::string_view(value.text_);
    } else if constexpr (std::is_arithmetic_v<T>) {
      return value;
    } else {
      return escape(value);
    }
  }

  std::string text_;
};

// A sentence, with what is in `backticks` set as code.
Html prose(std::string_view text);

// Nothing if `body` is empty.
Html section(std::string_view id, std::string_view title, std::string_view note, const Html& body);

// "… and 12 more communicators", or nothing if all were shown.
Html left_out(std::size_t all, std::size_t most, std::string_view noun);

}  // namespace gputrace::report
