/*
 * What we do to libcurl's OpenSSL directly. The certificates that a run trusts are parsed once:
 * left to itself, libcurl parses the bundle for every connection before 7.87, and for every thread
 * since. And a large body is read from its socket many records at a time.
 */
#ifndef SB_S3_TLS_H
#define SB_S3_TLS_H

#include <curl/curl.h>
#include <stdbool.h>

#define SB_TLS_READ_AHEAD (66 << 10)

struct sb_trust {
	const char *bundle;
	struct x509_store_st *store; /* NULL where libcurl must read the bundle itself */
};

/* False if the bundle holds no certificate that can be read. Either way it is later freed. */
bool sb_trust_load(struct sb_trust *trust, const char *bundle);
void sb_trust_free(struct sb_trust *trust);

/* An `insecure` handle checks neither the certificate nor its name. */
void sb_tls_configure(CURL *easy, const struct sb_trust *trust, bool insecure);

/*
 * For a handle's callbacks. Nothing wakes libcurl for records that OpenSSL holds, so this must be
 * turned off while more is still to come than the two of them can have read.
 */
void sb_tls_read_ahead(CURL *easy, bool is_on);

#endif
