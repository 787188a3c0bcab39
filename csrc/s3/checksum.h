/* The checksums that S3 takes of a body. The CRCs are ISA-L's, and the hashes OpenSSL's. */
#ifndef SB_S3_CHECKSUM_H
#define SB_S3_CHECKSUM_H

/* As in sigv4.h. These also work where a FIPS policy keeps EVP from giving MD5. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/md5.h>
#include <openssl/sha.h>
#include <stdint.h>

/* Room for the longest in base64, with its NUL. */
#define SB_CHECKSUM_SIZE 48

enum sb_algorithm {
	SB_NO_CHECKSUM,
	SB_CRC32,
	SB_CRC32C,
	SB_CRC64NVME,
	SB_SHA256,
	SB_MD5,
	SB_ALGORITHMS
};

extern const struct sb_algorithm_names {
	const char *name, *header;
} sb_algorithms[SB_ALGORITHMS];

struct sb_checksum {
	enum sb_algorithm algorithm;
	union {
		uint64_t crc;
		SHA256_CTX sha256;
		MD5_CTX md5;
	};
};

void sb_checksum_init(struct sb_checksum *checksum, enum sb_algorithm algorithm);
/* Takes under 2 GiB at a time. Does nothing for SB_NO_CHECKSUM. */
void sb_checksum_update(struct sb_checksum *checksum, const void *data, size_t size);
/* Writes the checksum of the bytes so far as its header has it, and returns `out`. */
const char *sb_checksum_encode(const struct sb_checksum *checksum, char out[SB_CHECKSUM_SIZE]);

#endif
