/* Linked into the static binary, which must not load the C library's plug-ins.
 *
 * A machine's nsswitch.conf may name some, such as myhostname or mdns. Each would bring that
 * machine's C library into a process that has another. So only what is built in is used.
 */
#include <nss.h>

#if !__GLIBC_PREREQ(2, 34)
#error "glibc has look-up in files and DNS built in from 2.34; build on a newer system"
#endif

__attribute__((constructor)) static void use_built_in_lookup(void) {
  __nss_configure_lookup("hosts", "files dns");
  __nss_configure_lookup("passwd", "files");
}
