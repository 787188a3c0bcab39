/*
 * The certificates that a run trusts, parsed once. Left to itself, libcurl parses the bundle for
 * every connection before 7.87, and for every thread since.
 */
#ifndef SB_S3_TRUST_H
#define SB_S3_TRUST_H

#include <curl/curl.h>
#include <stdbool.h>

struct sb_trust {
	const char *bundle;
	struct x509_store_st *store; /* NULL where libcurl must read the bundle itself */
};

/* False if the bundle holds no certificate that can be read. Either way it is later freed. */
bool sb_trust_load(struct sb_trust *trust, const char *bundle);
void sb_trust_free(struct sb_trust *trust);

/* Does nothing if no bundle was loaded. */
void sb_trust_apply(const struct sb_trust *trust, CURL *easy);
/* Checks neither the certificate nor its name. */
void sb_trust_anyone(CURL *easy);

#endif
