/* OpenSSL 3, loaded at run time and shared with a host that may use it too. */
#ifndef OPAL_TCP_OPENSSL_H
#define OPAL_TCP_OPENSSL_H

#include <opal/component.h>

#include <openssl/err.h>
#include <openssl/ssl.h>

#define OPENSSL_FUNCTIONS(F)                 \
    F(BIO_clear_flags)                       \
    F(BIO_meth_free)                         \
    F(BIO_meth_new)                          \
    F(BIO_meth_set_ctrl)                     \
    F(BIO_meth_set_read_ex)                  \
    F(BIO_meth_set_write_ex)                 \
    F(BIO_new)                               \
    F(BIO_set_flags)                         \
    F(ERR_clear_error)                       \
    F(ERR_get_error_all)                     \
    F(ERR_new)                               \
    F(ERR_peek_error)                        \
    F(ERR_reason_error_string)               \
    F(ERR_set_debug)                         \
    F(ERR_set_error)                         \
    F(OPENSSL_init_crypto)                   \
    F(OPENSSL_thread_stop_ex)                \
    F(OSSL_LIB_CTX_free)                     \
    F(OSSL_LIB_CTX_new)                      \
    F(SSL_CIPHER_find)                       \
    F(SSL_CTX_clear_options)                 \
    F(SSL_CTX_ctrl)                          \
    F(SSL_CTX_free)                          \
    F(SSL_CTX_new_ex)                        \
    F(SSL_CTX_set_block_padding)             \
    F(SSL_CTX_set_cert_verify_callback)      \
    F(SSL_CTX_set_ciphersuites)              \
    F(SSL_CTX_set_num_tickets)               \
    F(SSL_CTX_set_options)                   \
    F(SSL_CTX_set_psk_find_session_callback) \
    F(SSL_CTX_set_psk_use_session_callback)  \
    F(SSL_CTX_set_security_level)            \
    F(SSL_SESSION_free)                      \
    F(SSL_SESSION_new)                       \
    F(SSL_SESSION_set1_master_key)           \
    F(SSL_SESSION_set_cipher)                \
    F(SSL_SESSION_set_protocol_version)      \
    F(SSL_do_handshake)                      \
    F(SSL_free)                              \
    F(SSL_get_client_random)                 \
    F(SSL_get_error)                         \
    F(SSL_key_update)                        \
    F(SSL_new)                               \
    F(SSL_read_ex)                           \
    F(SSL_session_reused)                    \
    F(SSL_set_accept_state)                  \
    F(SSL_set_bio)                           \
    F(SSL_set_connect_state)                 \
    F(SSL_set_verify)                        \
    F(SSL_write_ex)                          \
    F(TLS_method)

typedef struct openssl_api {
#define OPENSSL_MEMBER(name) __typeof__(name) *(name);
    OPENSSL_FUNCTIONS(OPENSSL_MEMBER)
} openssl_api;

opal_status opal__tcp_openssl_load(openssl_api *api);

/*
 * The errors that the host has left in this thread's OpenSSL error queue. They are set aside during
 * our calls, since OpenSSL would mistake them for ours and a handshake would erase them.
 */
typedef struct openssl_errors openssl_errors;

/* Empties the queue. NULL means that it was empty. */
openssl_errors *opal__tcp_openssl_take_errors(const openssl_api *api);

/* Puts the errors back in the queue, and frees the list. */
void opal__tcp_openssl_restore_errors(const openssl_api *api, openssl_errors *errors);

/* Empties the queue after a call of ours has failed, and returns the reason, which stays valid. */
const char *opal__tcp_openssl_reason(const openssl_api *api);

#endif
