#pragma once

#include <string>
#include <string_view>

#include "base/result.h"

namespace gputrace::fleet {

// The one word in the file. No error quotes it.
Result<std::string> read_token_file(const std::string& path);

// Whether an Authorization header bears `token`. The time taken tells nothing of the token.
bool bears_token(std::string_view authorization, std::string_view token);

}  // namespace gputrace::fleet
