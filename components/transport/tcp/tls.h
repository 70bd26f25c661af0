/*
 * TLS 1.3 with a shared secret and no certificates, from memory to memory. tls.c does it through
 * OpenSSL, and tls_absent.c replaces it in a build without OpenSSL. No call touches a socket.
 */
#ifndef OPAL_TCP_TLS_H
#define OPAL_TCP_TLS_H

#include <opal/transport_component.h>

#define TLS_DESCRIPTION "TLS 1.3, AES-128-GCM, X25519"

enum {
    TLS_HEADER_SIZE = 5,       /* of a record: type:1 version:2 length:2, big-endian */
    TLS_RECORD_MAX = 16 << 10, /* the plaintext in one record */
    TLS_OVERHEAD = TLS_HEADER_SIZE + 1 + 16,
    TLS_NONCE_SIZE = 32
};

/* RFC 8446, section 5.5, allows AES-GCM 2^24.5 full records under one key, and OpenSSL does not
 * count them. So a sender changes its key after this many, whatever their lengths. */
enum { TLS_RECORDS_PER_KEY = 1 << 23 };

extern const bool opal__tcp_tls_is_built;

/* OpenSSL and its settings, for one endpoint. */
typedef struct tcp_tls_context tcp_tls_context;

/* One side of one connection. */
typedef struct tcp_tls tcp_tls;

/* The ciphertext of one call. It takes from the front of `in`, and appends to `out`. */
typedef struct tcp_tls_wire {
    const unsigned char *in;
    size_t in_size;
    unsigned char *out;
    size_t out_size, out_room;
} tcp_tls_wire;

/* Loads OpenSSL. The destroy functions accept NULL. */
opal_status opal__tcp_tls_context_create(const opal_endpoint *endpoint, tcp_tls_context **context);
void opal__tcp_tls_context_destroy(tcp_tls_context *context);

/* `secret` is the listening side's, and must last until the handshake has ended. NULL means that
 * there is no memory. */
tcp_tls *opal__tcp_tls_create(tcp_tls_context *context, const unsigned char *secret, bool connects);
void opal__tcp_tls_destroy(tcp_tls *tls);

/* Takes the handshake as far as the input allows. OPAL_OK means that the other side has proved the
 * secret, OPAL_PENDING that more input is needed, and anything else that the handshake has failed.
 */
opal_status opal__tcp_tls_handshake(tcp_tls *tls, tcp_tls_wire *wire);

/*
 * Whether the listening side has received a ClientHello made with the secret. That message may be a
 * replay, in which case `nonce` equals the original's.
 */
bool opal__tcp_tls_is_claimed(const tcp_tls *tls, unsigned char nonce[TLS_NONCE_SIZE]);

/* Encrypts all of `plain`, in whole records. `out` needs TLS_OVERHEAD more for each, and room for
 * one short record that changes the key. */
bool opal__tcp_tls_encrypt(tcp_tls *tls, const void *plain, size_t size, tcp_tls_wire *wire);

/*
 * Consumes all the input, and returns how much plaintext it has put in `plain`, even if it then
 * fails. TLS keeps only the start of an unfinished record. Filling all of `room` counts as a
 * failure, which cannot happen if `room` exceeds the input by TLS_RECORD_MAX.
 */
size_t opal__tcp_tls_decrypt(tcp_tls *tls, tcp_tls_wire *wire, void *plain, size_t room);

/*
 * NULL, or a short string that says why a call failed. A failure is final, and the string stays
 * valid.
 */
const char *opal__tcp_tls_failure(const tcp_tls *tls);

/* Changes the key after every `records` records, instead of TLS_RECORDS_PER_KEY. */
void opal__tcp_tls_limit_key(tcp_tls *tls, size_t records);

#endif
