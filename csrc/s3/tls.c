#include "s3/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* A libcurl built on another TLS library, or another major version, can't use our objects. */
static bool shares_openssl;

static void compare_libraries(void)
{
	const char *theirs = curl_version_info(CURLVERSION_NOW)->ssl_version;
	char ours[32];
	int size = snprintf(ours, sizeof(ours), "OpenSSL/%lu.", OpenSSL_version_num() >> 28);

	shares_openssl = theirs && strncmp(theirs, ours, size) == 0;
}

static bool can_use_openssl(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, compare_libraries);
	return shares_openssl;
}

static X509_STORE *parse(const char *bundle)
{
	X509_STORE *store = X509_STORE_new();

	/* As in libcurl, an intermediate certificate in the bundle is trusted without its root. */
	if (!store || !X509_STORE_load_locations(store, bundle, NULL) ||
	    !X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN)) {
		X509_STORE_free(store);
		store = NULL;
	}
	ERR_clear_error();
	return store;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
	       a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

/* Every listing is a run, so the last bundle is kept. Runs are opened one at a time. */
bool sb_trust_load(struct sb_trust *trust, const char *bundle)
{
	static X509_STORE *last;
	static struct stat last_file;
	struct stat file;

	trust->bundle = bundle;
	if (!can_use_openssl())
		return true;
	if (stat(bundle, &file))
		return false;
	if (!last || !is_same_file(&file, &last_file)) {
		X509_STORE_free(last);
		last = parse(bundle);
		last_file = file;
	}
	if (last && X509_STORE_up_ref(last))
		trust->store = last;
	return trust->store;
}

void sb_trust_free(struct sb_trust *trust)
{
	X509_STORE_free(trust->store);
}

static CURLcode on_context(CURL *easy, void *context, void *store)
{
	(void)easy;
	SSL_CTX_set_default_read_buffer_len(context, SB_TLS_READ_AHEAD);
	/* Not as the context's own store, which some versions of libcurl change after this call. */
	return SSL_CTX_set1_verify_cert_store(context, store) ? CURLE_OK : CURLE_OUT_OF_MEMORY;
}

void sb_tls_configure(CURL *easy, const struct sb_trust *trust, bool insecure)
{
	if (can_use_openssl()) {
		curl_easy_setopt(easy, CURLOPT_SSL_CTX_FUNCTION, on_context);
		curl_easy_setopt(easy, CURLOPT_SSL_CTX_DATA, trust->store);
	}
	if (trust->store || insecure) {
		/* Given neither a file nor a directory, libcurl may parse the system's bundle. */
		curl_easy_setopt(easy, CURLOPT_CAINFO, NULL);
		curl_easy_setopt(easy, CURLOPT_CAPATH, "/dev/null");
	} else if (trust->bundle) {
		/* A directory would turn libcurl's own cache off. */
		curl_easy_setopt(easy, CURLOPT_CAINFO, trust->bundle);
		curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
	}
	if (insecure) {
		curl_easy_setopt(easy, CURLOPT_SSL_VERIFYPEER, 0L);
		curl_easy_setopt(easy, CURLOPT_SSL_VERIFYHOST, 0L);
	}
}

void sb_tls_read_ahead(CURL *easy, bool is_on)
{
	struct curl_tlssessioninfo *session;

	if (can_use_openssl() && !curl_easy_getinfo(easy, CURLINFO_TLS_SSL_PTR, &session) &&
	    session->backend == CURLSSLBACKEND_OPENSSL && session->internals)
		SSL_set_read_ahead(session->internals, is_on);
}
