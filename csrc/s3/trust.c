#include "s3/trust.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <string.h>

/* A libcurl built on another TLS library, or another major version, can't use our objects. */
static bool shares_openssl(void)
{
	const char *theirs = curl_version_info(CURLVERSION_NOW)->ssl_version;
	char ours[32];
	int size = snprintf(ours, sizeof(ours), "OpenSSL/%lu.", OpenSSL_version_num() >> 28);

	return theirs && strncmp(theirs, ours, size) == 0;
}

bool sb_trust_load(struct sb_trust *trust, const char *bundle)
{
	bool loaded;

	trust->bundle = bundle;
	if (!shares_openssl())
		return true;
	trust->store = X509_STORE_new();
	/* As in libcurl, an intermediate certificate in the bundle is trusted without its root. */
	loaded = trust->store && X509_STORE_load_locations(trust->store, bundle, NULL) &&
		 X509_STORE_set_flags(trust->store, X509_V_FLAG_PARTIAL_CHAIN);
	ERR_clear_error();
	return loaded;
}

void sb_trust_free(struct sb_trust *trust)
{
	X509_STORE_free(trust->store);
}

/* Not as the context's own store, which some versions of libcurl change after this call. */
static CURLcode on_context(CURL *easy, void *context, void *store)
{
	(void)easy;
	return SSL_CTX_set1_verify_cert_store(context, store) ? CURLE_OK : CURLE_OUT_OF_MEMORY;
}

void sb_trust_apply(const struct sb_trust *trust, CURL *easy)
{
	if (trust->store) {
		/* Given neither a file nor a directory, libcurl may parse the system's bundle. */
		curl_easy_setopt(easy, CURLOPT_CAINFO, NULL);
		curl_easy_setopt(easy, CURLOPT_CAPATH, "/dev/null");
		curl_easy_setopt(easy, CURLOPT_SSL_CTX_FUNCTION, on_context);
		curl_easy_setopt(easy, CURLOPT_SSL_CTX_DATA, trust->store);
	} else if (trust->bundle) {
		/* A directory would turn libcurl's own cache off. */
		curl_easy_setopt(easy, CURLOPT_CAINFO, trust->bundle);
		curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
	}
}
