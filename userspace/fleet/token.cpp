#include "fleet/token.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <strings.h>

#include <algorithm>
#include <array>

#include "base/file.h"
#include "base/text.h"
#include "base/unique_fd.h"

namespace gputrace::fleet {
namespace {

constexpr std::size_t kLongestToken = 4096;

using Digest = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

bool digest_of(std::string_view text, Digest& digest) {
  return SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data()) !=
         nullptr;
}

}  // namespace

Result<std::string> read_token_file(const std::string& path) {
  // Blocking, so that the token may come through a pipe from a secret store.
  const UniqueFd fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY));
  const auto text = fd ? read_all(fd.get(), 2 * kLongestToken) : fail_errno(errno, "open");
  if (!text) return fail_errno(text.error().code, "cannot read the token file {}", path);
  std::string_view token = trim(*text);
  if (token.starts_with("\xef\xbb\xbf")) token.remove_prefix(3);
  if (token.empty() || token.size() > kLongestToken ||
      std::any_of(token.begin(), token.end(), [](char c) { return c <= ' ' || c > '~'; })) {
    return fail(
        "{} must hold one word of ASCII, at most {} long; make one with 'openssl rand -hex 32'",
        path, kLongestToken);
  }
  return std::string(token);
}

bool bears_token(std::string_view authorization, std::string_view token) {
  const std::string scheme(authorization.substr(0, authorization.find(' ')));
  if (token.empty() || ::strcasecmp(scheme.c_str(), "Bearer") != 0) return false;
  // Digests are equally long, so that the comparison does not give away the token's length.
  Digest given{};
  Digest wanted{};
  return digest_of(trim(authorization.substr(scheme.size())), given) && digest_of(token, wanted) &&
         CRYPTO_memcmp(given.data(), wanted.data(), given.size()) == 0;
}

}  // namespace gputrace::fleet
