/* The caller's address and token in an HTTP request. */
#include <glib.h>

#include "client/slotgate.h"
#include "tests/unit/suite.h"

static void assert_text(slotgate_text text, const char *expected)
{
    g_autofree char *copy = g_strndup(text.data, text.size);
    ck_assert_pstr_eq(copy, expected);
}

static slotgate_proxies *trust(const char *first, const char *second)
{
    slotgate_text networks[] = {slotgate_string(first), slotgate_string(second)};
    slotgate_proxies *proxies;
    ck_assert_int_eq(slotgate_proxies_new(networks, 2, &proxies), 0);
    return proxies;
}

static const struct {
    const char *peer, *first, *second, *client;
} requests[] = {
    {"192.0.2.1", "198.51.100.7", NULL, "192.0.2.1"},
    {"10.0.0.1", NULL, NULL, "10.0.0.1"},
    {"10.0.0.1", "192.0.2.1", NULL, "192.0.2.1"},
    {"::ffff:10.0.0.1", "192.0.2.1", NULL, "192.0.2.1"},
    {"10.0.0.1:443", "198.51.100.7, 192.0.2.1:5000,10.1.1.1", NULL, "192.0.2.1"},
    {"10.0.0.1", "198.51.100.7", "192.0.2.1", "192.0.2.1"},
    {"10.0.0.1", "198.51.100.7, 192.0.2.1", "10.2.2.2", "192.0.2.1"},
    {"10.0.0.1", "10.9.9.9, 192.0.2.1 ,\t,", "", "192.0.2.1"},
    {"[fd00::1]:80", "[2001:db8::1]:5000, fd00::2%eth0", NULL, "2001:db8::1"},
    {"fd00::1", "2001:db8::1", NULL, "2001:db8::1"},
    {"10.0.0.1", "10.3.3.3, 10.2.2.2", NULL, "10.3.3.3"},
    {"10.0.0.1", "198.51.100.7, unknown, 10.2.2.2", NULL, "10.2.2.2"},
    {"10.0.0.1", "[", NULL, "10.0.0.1"},
    {"", "192.0.2.1", NULL, NULL},
    {NULL, NULL, NULL, NULL},
};

START_TEST(the_last_address_before_the_trusted_proxies)
{
    slotgate_proxies *proxies = trust("10.0.0.0/8", " fd00::/8 ");
    slotgate_text values[] = {slotgate_string(requests[_i].first),
                              slotgate_string(requests[_i].second)};
    assert_text(slotgate_client_address(proxies, slotgate_string(requests[_i].peer), values, 2),
                requests[_i].client);
    slotgate_proxies_free(proxies);
}
END_TEST

START_TEST(only_listed_peers_are_trusted)
{
    slotgate_proxies *proxies = trust("unix", "unix");
    slotgate_text value = slotgate_string("198.51.100.7, 192.0.2.1");
    slotgate_text loopback = slotgate_string("127.0.0.1");
    assert_text(slotgate_client_address(proxies, slotgate_string("unix:"), &value, 1), "192.0.2.1");
    assert_text(slotgate_client_address(proxies, loopback, &value, 1), "127.0.0.1");
    assert_text(slotgate_client_address(NULL, loopback, &value, 1), "127.0.0.1");
    slotgate_proxies_free(proxies);
}
END_TEST

START_TEST(a_bad_network_is_named)
{
    slotgate_text network = slotgate_string("10.0.0.0/33");
    slotgate_proxies *proxies;
    ck_assert_int_eq(slotgate_proxies_new(&network, 1, &proxies), SLOTGATE_ERROR_INVALID);
    ck_assert_ptr_null(proxies);
    ck_assert_ptr_nonnull(strstr(slotgate_last_error(), "10.0.0.0/33"));
}
END_TEST

static const struct {
    const char *authorization, *api_key, *token;
} credentials[] = {
    {"Bearer sk-a", "sk-a", "sk-a"},
    {"Digest realm=\"a\", nonce=b,qop=auth", "sk-b", "sk-b"},
    {" bearer \t sk-a ", NULL, "sk-a"},
    {"Basic dTpw", " sk-b", "sk-b"},
    {"Bearer ", "sk-b", "sk-b"},
    {"Bearersk-a", NULL, NULL},
    {"", "", NULL},
    {NULL, NULL, NULL},
};

START_TEST(the_token)
{
    slotgate_text token;
    ck_assert_int_eq(slotgate_request_token(slotgate_string(credentials[_i].authorization),
                                            slotgate_string(credentials[_i].api_key), &token),
                     0);
    assert_text(token, credentials[_i].token);
}
END_TEST

static const char *const ambiguous[][2] = {
    {"Bearer sk-a", "sk-b"},
    {"Bearer sk-a", "sk-ab"},
    {"Bearer sk-a,Bearer sk-a", NULL},
    {"Bearer sk-a, b=", NULL},
    {"Basic dTpw, Bearer sk-a==", NULL},
    {",Bearer sk-a", NULL},
    {"Basic dTpw,", NULL},
    {NULL, "sk-a,sk-b"},
};

START_TEST(two_credentials_are_an_error)
{
    slotgate_text token;
    ck_assert_int_eq(slotgate_request_token(slotgate_string(ambiguous[_i][0]),
                                            slotgate_string(ambiguous[_i][1]), &token),
                     SLOTGATE_ERROR_INVALID);
    ck_assert_ptr_null(token.data);
    ck_assert_ptr_null(strstr(slotgate_last_error(), "sk-"));
}
END_TEST

SUITE(forwarded)
{
    tcase_add_loop_test(tests, the_last_address_before_the_trusted_proxies, 0,
                        G_N_ELEMENTS(requests));
    tcase_add_test(tests, only_listed_peers_are_trusted);
    tcase_add_test(tests, a_bad_network_is_named);
    tcase_add_loop_test(tests, two_credentials_are_an_error, 0, G_N_ELEMENTS(ambiguous));
    tcase_add_loop_test(tests, the_token, 0, G_N_ELEMENTS(credentials));
}
