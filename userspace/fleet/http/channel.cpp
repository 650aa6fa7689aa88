#include "fleet/http/channel.h"

#include <netdb.h>
#include <nss.h>

#include <cstring>

#include "base/handle.h"

namespace gputrace::fleet {

Result<Endpoints> look_up(const Address& address) {
  // Any other source in nsswitch.conf would load the host's libraries into our static binary.
  [[maybe_unused]] static const int configured = ::__nss_configure_lookup("hosts", "files dns");
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int error =
      ::getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &first);
  if (error != 0) return fail("cannot look up {}: {}", address.host, ::gai_strerror(error));
  const Handle<addrinfo, ::freeaddrinfo> found(first);
  Endpoints endpoints;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    auto& endpoint = endpoints.emplace_back();
    std::memcpy(endpoint.data(), entry->ai_addr,
                std::min<std::size_t>(entry->ai_addrlen, endpoint.capacity()));
  }
  return endpoints;
}

asio::ssl::context make_tls_context(asio::ssl::context::method method) {
  asio::ssl::context context(method);
  SSL_CTX_set_min_proto_version(context.native_handle(), TLS1_2_VERSION);
  return context;
}

// The host's openssl.cnf may name providers, which a static binary cannot load. This must come
// before any other use of OpenSSL.
[[maybe_unused]] const int kOpenSslReady =
    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, nullptr);

}  // namespace gputrace::fleet
