#pragma once

// Boost 1.81's awaitable.hpp uses std::exchange without including it.
#include <utility>
// The rest of the program reaches this folder through client.h and server.h, as Beast is slow to
// compile.
#include <boost/asio/awaitable.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/read.hpp>
#include <optional>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "fleet/address.h"

namespace gputrace::fleet {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using Endpoints = std::vector<asio::ip::tcp::endpoint>;

// Blocks, unless the host is an IP address.
Result<Endpoints> look_up(const Address& address);

asio::ssl::context make_tls_context(asio::ssl::context::method method);

// One connection, with or without TLS. Its coroutines throw boost::system::system_error.
class Channel {
 public:
  Channel(asio::ip::tcp::socket socket, asio::ssl::context* tls) : socket_(std::move(socket)) {
    if (tls != nullptr) tls_.emplace(socket_, *tls);
  }
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  asio::ip::tcp::socket& socket() { return socket_; }
  SSL* tls() { return tls_ ? tls_->native_handle() : nullptr; }

  asio::awaitable<void> handshake(asio::ssl::stream_base::handshake_type side) {
    if (tls_) co_await tls_->async_handshake(side, asio::use_awaitable);
  }

  template <bool IsRequest>
  asio::awaitable<std::size_t> read(http::basic_parser<IsRequest>& parser) {
    return tls_ ? http::async_read(*tls_, buffer_, parser, asio::use_awaitable)
                : http::async_read(socket_, buffer_, parser, asio::use_awaitable);
  }

  asio::awaitable<std::size_t> write(std::string_view data) {
    return tls_ ? asio::async_write(*tls_, asio::buffer(data), asio::use_awaitable)
                : asio::async_write(socket_, asio::buffer(data), asio::use_awaitable);
  }

  // Makes whatever waits on it fail.
  void close() {
    boost::system::error_code ignored;
    std::ignore = socket_.close(ignored);
  }

 private:
  asio::ip::tcp::socket socket_;
  std::optional<asio::ssl::stream<asio::ip::tcp::socket&>> tls_;
  boost::beast::flat_buffer buffer_{1 << 20};
};

}  // namespace gputrace::fleet
