/*
 * Takes the place of libpsl, which would bring 32 MB of ICU into the wheel. libcurl asks it only
 * which domains may set a cookie, and storbench keeps no cookies. It answers as a libpsl that was
 * built with no list of public suffixes.
 */
#include <stddef.h>

const void *psl_builtin(void)
{
	return NULL;
}

void *psl_latest(const char *file)
{
	(void)file;
	return NULL;
}

void psl_free(void *list)
{
	(void)list;
}

int psl_check_version_number(int version)
{
	(void)version;
	return 0;
}

int psl_is_public_suffix(const void *list, const char *domain)
{
	(void)list, (void)domain;
	return 1;
}

int psl_is_cookie_domain_acceptable(const void *list, const char *host, const char *domain)
{
	(void)list, (void)host, (void)domain;
	return 0;
}
