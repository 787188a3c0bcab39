#include "s3/sigv4.h"

#define ALGORITHM "AWS4-HMAC-SHA256"
#define DAY_SECONDS 86400
#define DATE_SIZE 8

void sb_hash_finish_hex(SHA256_CTX *hash, char hex[SB_HASH_HEX_SIZE])
{
	static const char digits[] = "0123456789abcdef";
	unsigned char digest[SHA256_DIGEST_LENGTH];

	SHA256_Final(digest, hash);
	for (size_t i = 0; i < sizeof(digest); i++) {
		*hex++ = digits[digest[i] >> 4];
		*hex++ = digits[digest[i] & 15];
	}
	*hex = '\0';
}

static void start_padded(SHA256_CTX *hash, const unsigned char *key, unsigned char pad)
{
	unsigned char block[SHA256_CBLOCK];

	for (size_t i = 0; i < sizeof(block); i++)
		block[i] = key[i] ^ pad;
	SHA256_Init(hash);
	SHA256_Update(hash, block, sizeof(block));
	explicit_bzero(block, sizeof(block));
}

static void hmac_init(struct sb_hmac *hmac, const void *key, size_t size)
{
	unsigned char block[SHA256_CBLOCK] = { 0 };

	if (size > sizeof(block))
		SHA256(key, size, block);
	else
		memcpy(block, key, size);
	start_padded(&hmac->inner, block, 0x36);
	start_padded(&hmac->outer, block, 0x5c);
	explicit_bzero(block, sizeof(block));
}

/* Returns the outer hash, ready to be finished. */
static SHA256_CTX hmac_of(const struct sb_hmac *hmac, const char *data, size_t size)
{
	SHA256_CTX inner = hmac->inner, outer = hmac->outer;
	unsigned char digest[SHA256_DIGEST_LENGTH];

	SHA256_Update(&inner, data, size);
	SHA256_Final(digest, &inner);
	SHA256_Update(&outer, digest, sizeof(digest));
	return outer;
}

static void derive_key(struct sb_signer *signer)
{
	char date[DATE_SIZE + 1] = { 0 };
	const char *steps[] = { date, signer->region, signer->service, "aws4_request" };
	unsigned char key[SHA256_DIGEST_LENGTH];

	memcpy(date, signer->stamp, DATE_SIZE);
	hmac_init(&signer->key, sb_text_string(&signer->secret), signer->secret.size);
	for (size_t i = 0; i < sizeof(steps) / sizeof(*steps); i++) {
		SHA256_CTX hash = hmac_of(&signer->key, steps[i], strlen(steps[i]));

		SHA256_Final(key, &hash);
		hmac_init(&signer->key, key, sizeof(key));
		sb_text_add(&signer->scope, i ? "/" : "");
		sb_text_add(&signer->scope, steps[i]);
	}
	explicit_bzero(key, sizeof(key));
}

void sb_signer_set_credentials(struct sb_signer *signer, const char *key_id, const char *secret)
{
	sb_text_clear(&signer->key_id);
	sb_text_add(&signer->key_id, key_id);
	sb_text_clear(&signer->secret);
	sb_text_add(&signer->secret, "AWS4");
	sb_text_add(&signer->secret, secret);
	sb_text_clear(&signer->scope);
}

void sb_signer_set_time(struct sb_signer *signer, time_t time)
{
	struct tm parts;

	if (time == signer->time && signer->stamp[0])
		return;
	if (time / DAY_SECONDS != signer->time / DAY_SECONDS)
		sb_text_clear(&signer->scope);
	signer->time = time;
	strftime(signer->stamp, sizeof(signer->stamp), "%Y%m%dT%H%M%SZ", gmtime_r(&time, &parts));
}

void sb_signer_free(struct sb_signer *signer)
{
	sb_text_free(&signer->key_id);
	sb_text_free(&signer->secret);
	sb_text_free(&signer->scope);
	sb_text_free(&signer->canonical);
	sb_text_free(&signer->names);
	sb_text_free(&signer->query);
	explicit_bzero(signer, sizeof(*signer));
}

/* Stable, and one comparison a pair when they come in order, as the engine's do. */
static void sort_pairs(struct sb_pairs *pairs, bool by_value_too)
{
	for (unsigned i = 1; i < pairs->count; i++) {
		struct sb_pair pair = pairs->items[i], *place = &pairs->items[i];

		for (; place > pairs->items; place--) {
			int order = strcmp(place[-1].name, pair.name);

			if (!order && by_value_too)
				order = strcmp(place[-1].value, pair.value);
			if (order <= 0)
				break;
			*place = place[-1];
		}
		*place = pair;
	}
}

/* Pairs are sorted as they are after encoding, which `scratch` holds. */
static void add_query(struct sb_text *out, struct sb_pairs query, struct sb_text *scratch)
{
	const char *next;

	sb_text_clear(scratch);
	for (unsigned i = 0; i < query.count; i++) {
		sb_text_add_encoded(scratch, query.items[i].name, false);
		sb_text_add_bytes(scratch, "", 1);
		sb_text_add_encoded(scratch, query.items[i].value, false);
		sb_text_add_bytes(scratch, "", 1);
	}
	if (scratch->failed)
		return;
	next = scratch->data;
	for (unsigned i = 0; i < query.count; i++) {
		query.items[i] = (struct sb_pair){ next, sb_string_after(next) };
		next = sb_string_after(query.items[i].value);
	}
	sort_pairs(&query, true);
	for (unsigned i = 0; i < query.count; i++) {
		sb_text_add(out, i ? "&" : "?");
		sb_text_add(out, query.items[i].name);
		sb_text_add(out, "=");
		sb_text_add(out, query.items[i].value);
	}
}

/* Without outer blanks, and with each inner run of them as one space. */
static void add_trimmed(struct sb_text *out, const char *value)
{
	static const char blanks[] = " \t\r\n";

	for (value += strspn(value, blanks); *value;) {
		size_t word = strcspn(value, blanks);

		sb_text_add_bytes(out, value, word);
		value += word + strspn(value + word, blanks);
		if (*value)
			sb_text_add(out, " ");
	}
}

static void add_headers(struct sb_text *out, struct sb_pairs *headers, struct sb_text *names)
{
	sort_pairs(headers, false);
	sb_text_clear(names);
	for (unsigned i = 0; i < headers->count; i++) {
		const struct sb_pair *header = &headers->items[i];

		if (i && strcmp(header[-1].name, header->name) == 0) {
			sb_text_add(out, ",");
		} else {
			sb_text_add(out, "\n");
			sb_text_add(out, header->name);
			sb_text_add(out, ":");
			if (i)
				sb_text_add(names, ";");
			sb_text_add(names, header->name);
		}
		add_trimmed(out, header->value);
	}
	sb_text_add(out, "\n\n");
	sb_text_add(out, sb_text_string(names));
}

static void hash_request(struct sb_signer *signer, struct sb_message *message, const char *target,
			 char hex[SB_HASH_HEX_SIZE])
{
	struct sb_text *out = &signer->canonical;
	const char *query = strchrnul(target, '?');
	SHA256_CTX hash;

	sb_text_clear(out);
	sb_text_add(out, message->method);
	sb_text_add(out, "\n");
	sb_text_add_bytes(out, target, query - target);
	sb_text_add(out, "\n");
	sb_text_add(out, *query ? query + 1 : "");
	add_headers(out, &message->headers, &signer->names);
	sb_text_add(out, "\n");
	sb_text_add(out, message->payload_hash);
	SHA256_Init(&hash);
	SHA256_Update(&hash, out->data, out->size);
	sb_hash_finish_hex(&hash, hex);
}

/* Turns the request's hash into its signature. */
static void sign_hash(struct sb_signer *signer, char hex[SB_HASH_HEX_SIZE])
{
	struct sb_text *out = &signer->canonical;
	SHA256_CTX hash;

	sb_text_clear(out);
	sb_text_add(out, ALGORITHM "\n");
	sb_text_add(out, signer->stamp);
	sb_text_add(out, "\n");
	sb_text_add(out, sb_text_string(&signer->scope));
	sb_text_add(out, "\n");
	sb_text_add(out, hex);
	hash = hmac_of(&signer->key, out->data, out->size);
	sb_hash_finish_hex(&hash, hex);
}

bool sb_write_target(struct sb_signer *signer, const struct sb_message *message,
		     struct sb_text *target)
{
	sb_text_add_encoded(target, message->path, true);
	if (message->query.count)
		add_query(target, message->query, &signer->query);
	return !signer->query.failed && !target->failed;
}

bool sb_sign(struct sb_signer *signer, struct sb_message *message, struct sb_text *target,
	     struct sb_text *authorization)
{
	char hex[SB_HASH_HEX_SIZE];

	if (!signer->scope.size)
		derive_key(signer);
	if (!sb_write_target(signer, message, target))
		return false;
	hash_request(signer, message, sb_text_string(target), hex);
	sign_hash(signer, hex);
	sb_text_add(authorization, ALGORITHM " Credential=");
	sb_text_add(authorization, sb_text_string(&signer->key_id));
	sb_text_add(authorization, "/");
	sb_text_add(authorization, sb_text_string(&signer->scope));
	sb_text_add(authorization, ", SignedHeaders=");
	sb_text_add(authorization, sb_text_string(&signer->names));
	sb_text_add(authorization, ", Signature=");
	sb_text_add(authorization, hex);
	return !(signer->key_id.failed || signer->secret.failed || signer->scope.failed ||
		 signer->canonical.failed || signer->names.failed || authorization->failed);
}
