#include "s3/checksum.h"

#include <endian.h>
#include <isa-l/crc.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <string.h>

#define NVME_POLYNOMIAL UINT64_C(0x9a6c9329ac4bc9b5) /* reflected */

const struct sb_algorithm_names sb_algorithms[SB_ALGORITHMS] = {
	[SB_CRC32] = { "CRC32", "x-amz-checksum-crc32" },
	[SB_CRC32C] = { "CRC32C", "x-amz-checksum-crc32c" },
	[SB_CRC64NVME] = { "CRC64NVME", "x-amz-checksum-crc64nvme" },
	[SB_SHA256] = { "SHA256", "x-amz-checksum-sha256" },
	[SB_MD5] = { "MD5", "content-md5" },
};

/* ISA-L has CRC64NVME since 2.31, under its first name. With an older one this is NULL. */
extern uint64_t crc64_rocksoft_refl(uint64_t crc, const unsigned char *data, uint64_t size)
	__attribute__((weak));

/* Row n has the CRC of each byte followed by n zeros, so that eight bytes take one step. */
static uint64_t nvme_table[8][256];

static void fill_nvme_table(void)
{
	for (unsigned byte = 0; byte < 256; byte++) {
		uint64_t crc = byte;

		for (unsigned row = 0; row < 8; row++) {
			for (unsigned bit = 0; bit < 8; bit++)
				crc = crc >> 1 ^ (crc & 1 ? NVME_POLYNOMIAL : 0);
			nvme_table[row][byte] = crc;
		}
	}
}

static uint64_t crc64_nvme(uint64_t crc, const unsigned char *data, size_t size)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (crc64_rocksoft_refl)
		return crc64_rocksoft_refl(crc, data, size);
	pthread_once(&once, fill_nvme_table);
	for (crc = ~crc; size >= 8; data += 8, size -= 8) {
		uint64_t word;

		memcpy(&word, data, sizeof(word));
		word = le64toh(word) ^ crc;
		crc = 0;
#pragma GCC unroll 8
		for (unsigned i = 0; i < 8; i++)
			crc ^= nvme_table[7 - i][word >> 8 * i & 0xff];
	}
	while (size--)
		crc = crc >> 8 ^ nvme_table[0][(crc ^ *data++) & 0xff];
	return ~crc;
}

void sb_checksum_init(struct sb_checksum *checksum, enum sb_algorithm algorithm)
{
	checksum->algorithm = algorithm;
	if (algorithm == SB_SHA256)
		SHA256_Init(&checksum->sha256);
	else if (algorithm == SB_MD5)
		MD5_Init(&checksum->md5);
	else
		checksum->crc = 0;
}

void sb_checksum_update(struct sb_checksum *checksum, const void *data, size_t size)
{
	switch (checksum->algorithm) {
	case SB_CRC32:
		checksum->crc = crc32_gzip_refl(checksum->crc, data, size);
		break;
	case SB_CRC32C:
		/* Unlike the others, it leaves the inversions to its caller. */
		checksum->crc = ~crc32_iscsi((unsigned char *)data, (int)size, ~checksum->crc);
		break;
	case SB_CRC64NVME:
		checksum->crc = crc64_nvme(checksum->crc, data, size);
		break;
	case SB_SHA256:
		SHA256_Update(&checksum->sha256, data, size);
		break;
	case SB_MD5:
		MD5_Update(&checksum->md5, data, size);
		break;
	default:
		break;
	}
}

const char *sb_checksum_encode(const struct sb_checksum *checksum, char out[SB_CHECKSUM_SIZE])
{
	struct sb_checksum copy = *checksum;
	unsigned char digest[SHA256_DIGEST_LENGTH];
	int size = copy.algorithm == SB_CRC64NVME ? 8 : 4;

	if (copy.algorithm == SB_SHA256) {
		SHA256_Final(digest, &copy.sha256);
		size = SHA256_DIGEST_LENGTH;
	} else if (copy.algorithm == SB_MD5) {
		MD5_Final(digest, &copy.md5);
		size = MD5_DIGEST_LENGTH;
	} else {
		for (int i = 0; i < size; i++)
			digest[i] = copy.crc >> 8 * (size - 1 - i);
	}
	EVP_EncodeBlock((unsigned char *)out, digest, size);
	return out;
}
