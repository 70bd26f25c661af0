/* tls.h for a build without OpenSSL. No context can be made, so nothing that needs one is called.
 */
#include "components/transport/tcp/tls.h"

const bool opal__tcp_tls_is_built = false;

opal_status opal__tcp_tls_context_create(const opal_endpoint *endpoint, tcp_tls_context **context) {
    (void)endpoint, (void)context;
    return OPAL_FAIL(OPAL_DECLINED, "this libopal was built without OpenSSL; build it with "
                                    "libssl-dev installed");
}

void opal__tcp_tls_context_destroy(tcp_tls_context *context) {
    (void)context;
}

tcp_tls *opal__tcp_tls_create(tcp_tls_context *context, const unsigned char *secret,
                              bool connects) {
    (void)context, (void)secret, (void)connects;
    return NULL;
}

void opal__tcp_tls_destroy(tcp_tls *tls) {
    (void)tls;
}

opal_status opal__tcp_tls_handshake(tcp_tls *tls, tcp_tls_wire *wire) {
    (void)tls, (void)wire;
    return OPAL_DECLINED;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the other implementation writes to it */
bool opal__tcp_tls_is_claimed(const tcp_tls *tls, unsigned char nonce[TLS_NONCE_SIZE]) {
    (void)tls, (void)nonce;
    return false;
}

bool opal__tcp_tls_encrypt(tcp_tls *tls, const void *plain, size_t size, tcp_tls_wire *wire) {
    (void)tls, (void)plain, (void)size, (void)wire;
    return false;
}

size_t opal__tcp_tls_decrypt(tcp_tls *tls, tcp_tls_wire *wire, void *plain, size_t room) {
    (void)tls, (void)wire, (void)plain, (void)room;
    return 0;
}

const char *opal__tcp_tls_failure(const tcp_tls *tls) {
    (void)tls;
    return "this libopal was built without OpenSSL";
}

void opal__tcp_tls_limit_key(tcp_tls *tls, size_t records) {
    (void)tls, (void)records;
}
