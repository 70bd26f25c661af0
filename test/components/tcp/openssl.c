/* Encrypted links in a host that uses OpenSSL itself, and against servers made with it. */
#include "test/components/tcp/support.h"

#include "opal/util/list.h"
#include "test/support/process.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/provider.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static party *a, *b;

static void make_pair(void) {
    introduce(a = PLAIN_PARTY(0), b = PARTY(1, ON_ONE_ADDRESS));
}

static void expect_link(void) {
    converse(a, b);
    opal_peer_info info = info_of(a, b);
    ASSERT_CONTAINS(info.detail, "encrypted");
}

/* ---- Other servers ---- */

static void add_certificate(SSL_CTX *settings) {
    EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
    X509 *certificate = X509_new();
    ck_assert(X509_gmtime_adj(X509_getm_notBefore(certificate), 0) &&
              X509_gmtime_adj(X509_getm_notAfter(certificate), 3600) &&
              X509_set_pubkey(certificate, key) && X509_sign(certificate, key, NULL) &&
              SSL_CTX_use_certificate(settings, certificate) &&
              SSL_CTX_use_PrivateKey(settings, key));
    X509_free(certificate);
    EVP_PKEY_free(key);
}

/* It ignores the key that is offered, and in one case speaks no more than TLS 1.2. */
START_TEST(a_server_with_a_certificate_gets_no_hello) {
    make_pair();
    opal_request request;
    ASSERT_OK(opal_isend(a->worker, envelope_of(b), "hello", 6, &request));
    int fd = intercept(b, a);
    fcntl(fd, F_SETFL, O_NONBLOCK);
    SSL_CTX *settings = SSL_CTX_new(TLS_server_method());
    SSL_CTX_set_max_proto_version(settings, _i ? TLS1_2_VERSION : TLS1_3_VERSION);
    add_certificate(settings);
    SSL *ssl = SSL_new(settings);
    SSL_set_fd(ssl, fd);
    int result;
    while ((result = SSL_accept(ssl)) != 1 && SSL_get_error(ssl, result) == SSL_ERROR_WANT_READ)
        run_one(a, 1);
    ck_assert_int_ne(result, 1);
    /* With TLS 1.3 the certificate was sent, and it is the caller that has refused. */
    int reason = ERR_GET_REASON(ERR_get_error());
    ck_assert(_i ? reason == SSL_R_UNSUPPORTED_PROTOCOL : reason > SSL_AD_REASON_OFFSET);
    ASSERT_REFUSED(opal_request_wait(&request, OPAL_FOREVER), OPAL_ERR_PEER_GONE,
                   "the TLS handshake failed");
    SSL_free(ssl);
    SSL_CTX_free(settings);
    close(fd);
}
END_TEST

/* ---- openssl.cnf ---- */

static void configure(const char *text) {
    setenv("OPENSSL_CONF", test_file("openssl.cnf", text), 1);
}

/* Extensions of a first message, as RFC 8446 lays them out. */
#define HAS(bytes, size, literal) (memmem(bytes, size, literal, sizeof(literal) - 1) != NULL)
#define ONLY_TLS_1_3 "\0\x2b\0\3\2\3\4"
#define ONLY_WITH_AN_EXCHANGE "\0\x2d\0\2\1\1"
#define ONLY_X25519 "\0\x0a\0\4\0\2\0\x1d"
#define AES_128_GCM_FIRST "\0\4\x13\1\0\xff"

START_TEST(a_configuration_neither_weakens_nor_breaks_a_link) {
    configure(
        "openssl_conf = all\n[all]\nssl_conf = tls\nproviders = providers\nalg_section = alg\n"
        "[providers]\nbase = on\n[on]\nactivate = 1\n[alg]\ndefault_properties = fips=yes\n"
        "[tls]\nsystem_default = odd\n[odd]\nMaxProtocol = TLSv1.2\nProtocol = -TLSv1.3\n"
        "Options = AllowNoDHEKEX\nCiphersuites = TLS_AES_128_CCM_8_SHA256\nGroups = P-256\n"
        "CipherString = ALL:@SECLEVEL=5\nRecordPadding = 16384\nNumTickets = 9\n"
        "VerifyMode = Require\nSignatureAlgorithms = RSA+SHA1\nNoSuchCommand = 1\n");
    make_pair();
    opal_request request;
    ASSERT_OK(opal_isend(a->worker, envelope_of(b), "hello", 6, &request));
    int fd = intercept(b, a);
    char first[1024];
    ssize_t size;
    while ((size = recv(fd, first, sizeof first, MSG_DONTWAIT)) < 0)
        run_one(a, 1);
    ck_assert(HAS(first, size, ONLY_TLS_1_3) && HAS(first, size, ONLY_WITH_AN_EXCHANGE) &&
              HAS(first, size, ONLY_X25519) && HAS(first, size, AES_128_GCM_FIRST));
    ck_assert_int_eq(write(fd, (char[WIRE_REPLY_SIZE]){"OPAL\3\0\3\0"}, WIRE_REPLY_SIZE),
                     WIRE_REPLY_SIZE);
    ASSERT_OK(complete(&request));
    expect_link();

    /* The host still gets its configuration, and none of our provider. */
    ck_assert_uint_eq(ERR_peek_error(), 0);
    ck_assert(OSSL_PROVIDER_available(NULL, "base") && !OSSL_PROVIDER_available(NULL, "default"));
}
END_TEST

START_TEST(a_configuration_that_stops_openssl_is_named) {
    configure("openssl_conf = all\nconfig_diagnostics = 1\n[all]\nssl_conf = no_such_section\n");
    make_pair();
    ASSERT_REFUSED(opal_send(a->worker, envelope_of(b), "hello", 6), OPAL_ERR_PEER_GONE,
                   "check its openssl.cnf");
    ck_assert_uint_eq(ERR_peek_error(), 0);
}
END_TEST

/* ---- The host's state ---- */

START_TEST(the_error_queue_is_left_as_it_was) {
    ERR_raise_data(ERR_LIB_SYS, ENOENT, "the host's %d%%", 100);
    ERR_raise(ERR_LIB_USER, 42);
    make_pair();
    expect_link();
    int fd = connect_to(b->addrs[0]); /* and an error of ours is not added */
    ck_assert_int_eq(write(fd, "\x16\3\1\0\4junk", 9), 9);
    while (!is_closed(fd))
        run_all(0);

    const char *file, *data;
    unsigned long code = ERR_get_error_all(&file, NULL, NULL, &data, NULL);
    ck_assert(ERR_SYSTEM_ERROR(code) && ERR_GET_REASON(code) == ENOENT);
    ck_assert_str_eq(file, __FILE__);
    ck_assert_str_eq(data, "the host's 100%");
    ck_assert_uint_eq(ERR_get_error(), ERR_PACK(ERR_LIB_USER, 0, 42));
    ck_assert_uint_eq(ERR_get_error(), 0);
}
END_TEST

static pthread_barrier_t barrier;

static void *link_and_linger(void *arg) {
    expect_link();
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return arg;
}

/* OpenSSL cleans up when a thread ends. By then the workers are gone, and the plugin with them. */
START_TEST(a_thread_may_outlive_the_worker) {
    make_pair();
    pthread_t thread;
    pthread_barrier_init(&barrier, NULL, 2);
    ck_assert_int_eq(pthread_create(&thread, NULL, link_and_linger, NULL), 0);
    pthread_barrier_wait(&barrier);
    parties_destroy();
    pthread_barrier_wait(&barrier);
    pthread_join(thread, NULL);
}
END_TEST

enum { STILL_RUNS = 42, SHUT_DOWN };

static void use_link_at_exit(void) {
    converse(a, b);
    party *late = PLAIN_PARTY(2);
    introduce(a, late);
    opal_request request;
    opal_status status = opal_isend(a->worker, envelope_of(late), "hello", 6, &request);
    bool linked = status == OPAL_OK && complete(&request) == OPAL_OK;
    parties_destroy();
    ck_assert_int_eq(linked, OPENSSL_init_crypto(0, NULL));
    _exit(linked ? STILL_RUNS : SHUT_DOWN);
}

/* This handler runs after any of OpenSSL's, which it has if the host was the first to use it. */
START_TEST(a_link_works_in_an_exit_handler) {
    pid_t child = fork();
    if (child == 0) {
        atexit(use_link_at_exit);
        if (_i)
            SSL_CTX_free(SSL_CTX_new(TLS_method()));
        make_pair();
        expect_link();
        exit(EXIT_FAILURE);
    }
    ck_assert_int_eq(wait_for(child), (_i ? SHUT_DOWN : STILL_RUNS) << 8);
}
END_TEST

START_TEST(a_forked_child_leaves_the_link_alone) {
    make_pair();
    expect_link();
    pid_t child = fork();
    if (child == 0) {
        parties_destroy();
        make_pair();
        expect_link();
        _exit(EXIT_SUCCESS);
    }
    ck_assert_int_eq(wait_for(child), 0);
    expect_link();
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("tcp_openssl");
    TCase *group = encrypted_group(suite, "openssl", parties_destroy);
    if (!group)
        return suite;
    tcase_add_loop_test(group, a_server_with_a_certificate_gets_no_hello, 0, 2);
    tcase_add_test(group, a_configuration_neither_weakens_nor_breaks_a_link);
    tcase_add_test(group, a_configuration_that_stops_openssl_is_named);
    tcase_add_test(group, the_error_queue_is_left_as_it_was);
    tcase_add_test(group, a_thread_may_outlive_the_worker);
    tcase_add_loop_test(group, a_link_works_in_an_exit_handler, 0, 2);
    tcase_add_test(group, a_forked_child_leaves_the_link_alone);
    return suite;
}
