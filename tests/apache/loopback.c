// Preloaded into Apache RocketMQ's JVMs: turns a bind to the wildcard address into one to loopback.
//
// No setting does this for the replication port, nor for any port before 5.0, and an Apache broker
// takes orders from whoever can reach it. The JVMs run with IPv4 only.

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int socket, const struct sockaddr *requested, socklen_t length) {
  const struct sockaddr_in *address = (const struct sockaddr_in *)requested;

  if (address->sin_family != AF_INET || address->sin_addr.s_addr != htonl(INADDR_ANY)) {
    return syscall(SYS_bind, socket, address, length);
  }
  struct sockaddr_in loopback = *address;
  loopback.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  return syscall(SYS_bind, socket, &loopback, sizeof loopback);
}
