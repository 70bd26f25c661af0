/*
 * The implementation of tls.h with OpenSSL. The secret is an external pre-shared key, always
 * combined with an ephemeral key exchange. OpenSSL reads and writes only the memory of a
 * tcp_tls_wire, so it raises no SIGPIPE and never has to retry a write.
 */
#include "components/transport/tcp/tls.h"

#include "components/transport/tcp/openssl.h"

#include <stdlib.h>
#include <string.h>

#define CIPHER_SUITE "TLS_AES_128_GCM_SHA256"
static const unsigned char cipher_suite_code[] = {0x13, 0x01};

/* The key's name, which travels in the clear. A listener has only one key. */
static const unsigned char identity[] = {'l', 'i', 'b', 'o', 'p', 'a', 'l'};

/* OpenSSL's level for 128-bit security. */
enum { SECURITY_LEVEL = 3 };

const bool opal__tcp_tls_is_built = true;

struct tcp_tls_context {
    openssl_api api;
    const opal_endpoint *endpoint;
    OSSL_LIB_CTX *library; /* our own, so the host's providers and properties do not apply */
    SSL_CTX *settings;
    BIO_METHOD *memory;
};

struct tcp_tls {
    tcp_tls_context *context;
    SSL *ssl;
    const unsigned char *secret;
    const char *failure;
    size_t records, records_per_key; /* records sent with the current key, and their limit */
    tcp_tls_wire *wire;              /* during a call */
    openssl_errors *host_errors;     /* set aside during a call */
};

/*
 * The connection for which this thread is inside OpenSSL. A callback cannot ask OpenSSL for its
 * user data, since that call needs the table of functions, which it can reach only from here.
 */
static _Thread_local tcp_tls *current;

static const openssl_api *enter(tcp_tls *tls, tcp_tls_wire *wire) {
    current = tls;
    tls->wire = wire;
    tls->host_errors = opal__tcp_openssl_take_errors(&tls->context->api);
    return &tls->context->api;
}

static void leave(tcp_tls *tls) {
    opal__tcp_openssl_restore_errors(&tls->context->api, tls->host_errors);
}

/* Records why an OpenSSL call that returned `result` failed, unless it only needs more input. */
static void check_stop(tcp_tls *tls, int result) {
    const openssl_api *api = &tls->context->api;
    int error = api->SSL_get_error(tls->ssl, result);
    if (error == SSL_ERROR_ZERO_RETURN)
        tls->failure = "the other side ended TLS";
    else if (error != SSL_ERROR_WANT_READ)
        tls->failure = opal__tcp_openssl_reason(api);
}

/* ---- OpenSSL's callbacks ---- */

static int read_wire(BIO *bio, char *to, size_t room, size_t *size) {
    tcp_tls_wire *wire = current->wire;
    *size = room < wire->in_size ? room : wire->in_size;
    if (*size == 0) {
        current->context->api.BIO_set_flags(bio, BIO_FLAGS_READ | BIO_FLAGS_SHOULD_RETRY);
        return 0;
    }
    memcpy(to, wire->in, *size);
    wire->in += *size;
    wire->in_size -= *size;
    return 1;
}

static int write_wire(BIO *bio, const char *from, size_t size, size_t *written) {
    tcp_tls_wire *wire = current->wire;
    if (size > wire->out_room - wire->out_size) {
        current->context->api.BIO_clear_flags(bio, BIO_FLAGS_READ | BIO_FLAGS_SHOULD_RETRY);
        return 0;
    }
    memcpy(wire->out + wire->out_size, from, size);
    wire->out_size += *written = size;
    return 1;
}

static long control_wire(BIO *bio, int command, long number, void *pointer) {
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

/* OpenSSL takes a pre-shared key in the form of a session. */
static SSL_SESSION *make_key(SSL *ssl) {
    const openssl_api *api = &current->context->api;
    const SSL_CIPHER *cipher = api->SSL_CIPHER_find(ssl, cipher_suite_code);
    SSL_SESSION *key = api->SSL_SESSION_new();
    if (cipher && key &&
        api->SSL_SESSION_set1_master_key(key, current->secret, OPAL_LINK_SECRET_SIZE) &&
        api->SSL_SESSION_set_cipher(key, cipher) &&
        api->SSL_SESSION_set_protocol_version(key, TLS1_3_VERSION))
        return key;
    api->SSL_SESSION_free(key);
    return NULL;
}

static int offer_key(SSL *ssl, const EVP_MD *digest, const unsigned char **name, size_t *size,
                     SSL_SESSION **key) {
    (void)digest; /* there is only one cipher suite */
    *name = identity;
    *size = sizeof identity;
    *key = make_key(ssl);
    return *key != NULL;
}

static int find_key(SSL *ssl, const unsigned char *name, size_t size, SSL_SESSION **key) {
    *key = size == sizeof identity && memcmp(name, identity, size) == 0 ? make_key(ssl) : NULL;
    return *key != NULL;
}

static int refuse_certificate(X509_STORE_CTX *chain, void *arg) {
    (void)chain, (void)arg;
    return 0;
}

/* ---- Contexts ---- */

/* OpenSSL applies the section system_default of openssl.cnf to every new SSL_CTX, in any library
 * context. So all that such a section can set, and that bears on this handshake, is set again. */
static bool configure(const openssl_api *api, SSL_CTX *settings) {
    /* One of them permits a PSK without key exchange. */
    api->SSL_CTX_clear_options(settings, UINT64_MAX);
    api->SSL_CTX_set_options(settings, SSL_OP_NO_TICKET | SSL_OP_NO_COMPRESSION);
    api->SSL_CTX_set_security_level(settings, SECURITY_LEVEL);
    api->SSL_CTX_set_psk_use_session_callback(settings, offer_key);
    api->SSL_CTX_set_psk_find_session_callback(settings, find_key);
    api->SSL_CTX_set_cert_verify_callback(settings, refuse_certificate, NULL);
    api->SSL_CTX_ctrl(settings, SSL_CTRL_SET_SESS_CACHE_MODE, SSL_SESS_CACHE_OFF, NULL);
    api->SSL_CTX_ctrl(settings, SSL_CTRL_MODE, SSL_MODE_RELEASE_BUFFERS, NULL);
    /* No signature is ever checked, but a hello must name an algorithm. */
    char group[] = "X25519", signature[] = "ed25519";
    return api->SSL_CTX_ctrl(settings, SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_3_VERSION, NULL) &&
           api->SSL_CTX_ctrl(settings, SSL_CTRL_SET_MAX_PROTO_VERSION, TLS1_3_VERSION, NULL) &&
           api->SSL_CTX_ctrl(settings, SSL_CTRL_SET_GROUPS_LIST, 0, group) &&
           api->SSL_CTX_ctrl(settings, SSL_CTRL_SET_SIGALGS_LIST, 0, signature) &&
           api->SSL_CTX_set_ciphersuites(settings, CIPHER_SUITE) &&
           api->SSL_CTX_set_num_tickets(settings, 0) && api->SSL_CTX_set_block_padding(settings, 0);
}

static bool prepare(tcp_tls_context *self) {
    const openssl_api *api = &self->api;
    self->library = api->OSSL_LIB_CTX_new();
    if (!self->library)
        return false;
    self->settings = api->SSL_CTX_new_ex(self->library, NULL, api->TLS_method());
    api->OPENSSL_thread_stop_ex(self->library); /* see opal__tcp_tls_handshake() */
    if (!self->settings || !configure(api, self->settings))
        return false;
    self->memory = api->BIO_meth_new(BIO_TYPE_SOURCE_SINK, "libopal");
    return self->memory && api->BIO_meth_set_read_ex(self->memory, read_wire) &&
           api->BIO_meth_set_write_ex(self->memory, write_wire) &&
           api->BIO_meth_set_ctrl(self->memory, control_wire);
}

opal_status opal__tcp_tls_context_create(const opal_endpoint *endpoint, tcp_tls_context **context) {
    tcp_tls_context *self = calloc(1, sizeof *self);
    if (!self)
        return OPAL_FAIL_MEMORY();
    self->endpoint = endpoint;
    opal_status status = opal__tcp_openssl_load(&self->api);
    if (status != OPAL_OK) {
        free(self);
        return status;
    }
    openssl_errors *host_errors = opal__tcp_openssl_take_errors(&self->api);
    if (!prepare(self))
        status = OPAL_FAIL(OPAL_ERR_SYSTEM, "OpenSSL cannot start (%s); check its openssl.cnf",
                           opal__tcp_openssl_reason(&self->api));
    self->api.ERR_clear_error(); /* errors from lines of openssl.cnf that OpenSSL skipped */
    opal__tcp_openssl_restore_errors(&self->api, host_errors);
    if (status == OPAL_OK)
        *context = self;
    else
        opal__tcp_tls_context_destroy(self);
    return status;
}

/*
 * Whether OpenSSL's objects can safely be freed. In a forked child, one of its locks may be held by
 * a thread that does not exist there. The host may also have shut OpenSSL down in an exit handler.
 */
static bool may_free(const tcp_tls_context *context) {
    return !context->endpoint->forked && context->api.OPENSSL_init_crypto(0, NULL);
}

void opal__tcp_tls_context_destroy(tcp_tls_context *context) {
    if (context && may_free(context)) {
        context->api.BIO_meth_free(context->memory);
        context->api.SSL_CTX_free(context->settings);
        context->api.OSSL_LIB_CTX_free(context->library);
    }
    free(context);
}

/* ---- Connections ---- */

tcp_tls *opal__tcp_tls_create(tcp_tls_context *context, const unsigned char *secret,
                              bool connects) {
    tcp_tls *tls = malloc(sizeof *tls);
    if (!tls)
        return NULL;
    *tls = (tcp_tls){.context = context, .secret = secret, .records_per_key = TLS_RECORDS_PER_KEY};
    const openssl_api *api = enter(tls, NULL);
    tls->ssl = api->SSL_new(context->settings);
    BIO *bio = tls->ssl ? api->BIO_new(context->memory) : NULL;
    if (bio) {
        api->SSL_set_bio(tls->ssl, bio, bio);
        api->SSL_set_verify(tls->ssl, connects ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, NULL);
        (connects ? api->SSL_set_connect_state : api->SSL_set_accept_state)(tls->ssl);
    } else {
        api->ERR_clear_error();
    }
    leave(tls);
    if (bio)
        return tls;
    opal__tcp_tls_destroy(tls);
    return NULL;
}

void opal__tcp_tls_destroy(tcp_tls *tls) {
    if (tls && may_free(tls->context))
        tls->context->api.SSL_free(tls->ssl);
    free(tls);
}

opal_status opal__tcp_tls_handshake(tcp_tls *tls, tcp_tls_wire *wire) {
    const openssl_api *api = enter(tls, wire);
    int result = api->SSL_do_handshake(tls->ssl);
    if (result != 1)
        check_stop(tls, result);
    else if (!api->SSL_session_reused(tls->ssl))
        tls->failure = "the other side did not use the secret";
    /*
     * A handshake creates per-thread random generators in the library context. Free them here, or
     * the thread would try to at its exit, when the context may have been destroyed.
     */
    api->OPENSSL_thread_stop_ex(tls->context->library);
    leave(tls);
    return tls->failure ? OPAL_ERR_PERMISSION : result == 1 ? OPAL_OK : OPAL_PENDING;
}

bool opal__tcp_tls_is_claimed(const tcp_tls *tls, unsigned char nonce[TLS_NONCE_SIZE]) {
    const openssl_api *api = &tls->context->api;
    return !tls->failure && api->SSL_session_reused(tls->ssl) &&
           api->SSL_get_client_random(tls->ssl, nonce, TLS_NONCE_SIZE) == TLS_NONCE_SIZE;
}

bool opal__tcp_tls_encrypt(tcp_tls *tls, const void *plain, size_t size, tcp_tls_wire *wire) {
    if (tls->failure)
        return false;
    const openssl_api *api = enter(tls, wire);
    size_t records = (size + TLS_RECORD_MAX - 1) / TLS_RECORD_MAX, written;
    bool is_due = tls->records + records > tls->records_per_key;
    tls->records = is_due ? records : tls->records + records;
    if ((is_due && !api->SSL_key_update(tls->ssl, SSL_KEY_UPDATE_NOT_REQUESTED)) ||
        !api->SSL_write_ex(tls->ssl, plain, size, &written))
        tls->failure = opal__tcp_openssl_reason(api);
    leave(tls);
    return !tls->failure;
}

/* OpenSSL does not read ahead: it takes one record's bytes, and hands over all of that record. */
size_t opal__tcp_tls_decrypt(tcp_tls *tls, tcp_tls_wire *wire, void *plain, size_t room) {
    const openssl_api *api = enter(tls, wire);
    size_t size = 0, got;
    while (wire->in_size > 0 && !tls->failure) {
        if (!api->SSL_read_ex(tls->ssl, (char *)plain + size, room - size, &got))
            check_stop(tls, 0);
        else if ((size += got) == room)
            tls->failure = "a record is too long";
    }
    leave(tls);
    return size;
}

const char *opal__tcp_tls_failure(const tcp_tls *tls) {
    return tls->failure;
}

void opal__tcp_tls_limit_key(tcp_tls *tls, size_t records) {
    tls->records_per_key = records;
}
