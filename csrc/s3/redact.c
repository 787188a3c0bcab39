#include "s3/redact.h"

#include <stdio.h>

#define MOST_REMEMBERED ((size_t)256 << 10)
/* Shorter pieces occur by chance, and reveal next to nothing. */
#define SHORTEST_PIECE 8
#define SHORTEST_SECRET 4
/* A signature is in lower-case hex, and a server may echo that of any request. */
#define HEX_DIGITS "0123456789abcdef"
#define SHORTEST_HEX 12
#define SHORTEST_HEX_IN_NAME 41

/* The letters and digits of a text, and where each lies in it. */
struct letters {
	char text[SB_REDACT_SIZE];
	uint16_t begin[SB_REDACT_SIZE], end[SB_REDACT_SIZE];
	bool is_secret[SB_REDACT_SIZE];
	size_t count;
};

static bool is_alphanumeric(int c)
{
	return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
}

static int hex_value(char c)
{
	const char *digit = is_alphanumeric(c) ? strchr(HEX_DIGITS, c | 0x20) : NULL;

	return digit ? (int)(digit - HEX_DIGITS) : -1;
}

/* Moves past one character, which may be percent-encoded any number of times. */
static int take_character(const char **text)
{
	int c = (unsigned char)*(*text)++;

	for (; c == '%' && hex_value((*text)[0]) >= 0 && hex_value((*text)[1]) >= 0; *text += 2)
		c = hex_value((*text)[0]) * 16 + hex_value((*text)[1]);
	return c;
}

/* Each is kept as its letters and digits, with a NUL after them. */
void sb_secrets_add(struct sb_text *secrets, const char *secret)
{
	size_t excess = secrets->size > MOST_REMEMBERED ? secrets->size - MOST_REMEMBERED : 0;

	if (excess) {
		secrets->size -= excess;
		memmove(secrets->data, secrets->data + excess, secrets->size);
	}
	while (*secret) {
		char c = (char)take_character(&secret);

		if (is_alphanumeric(c))
			sb_text_add_bytes(secrets, &c, 1);
	}
	sb_text_add_bytes(secrets, "", 1);
}

void sb_secrets_add_all(struct sb_text *secrets, const char *list, size_t size)
{
	for (size_t at = 0; at < size; at += strlen(list + at) + 1)
		sb_secrets_add(secrets, list + at);
}

static void find_letters(struct letters *letters, const char *text)
{
	for (const char *at = text; *at;) {
		size_t begin = at - text;
		int c = take_character(&at);

		if (!is_alphanumeric(c))
			continue;
		letters->begin[letters->count] = begin;
		letters->end[letters->count] = at - text;
		letters->text[letters->count++] = (char)c;
	}
}

static void mark(struct letters *letters, size_t first, size_t count)
{
	memset(letters->is_secret + first, true, count);
}

static void mark_pieces(struct letters *letters, const struct sb_text *secrets)
{
	for (size_t i = 0; secrets->size && i + SHORTEST_PIECE <= letters->count; i++)
		if (memmem(secrets->data, secrets->size, letters->text + i, SHORTEST_PIECE))
			mark(letters, i, SHORTEST_PIECE);
}

static bool is_word(const struct letters *letters, size_t first, size_t count)
{
	size_t next = first + count;

	return (first == 0 || letters->end[first - 1] < letters->begin[first]) &&
	       (next == letters->count || letters->end[next - 1] < letters->begin[next]);
}

/* Only as whole words, since a key such as "test" is part of many others. */
static void mark_short_secrets(struct letters *letters, const struct sb_text *secrets)
{
	for (size_t at = 0, size; at < secrets->size; at += size + 1) {
		const char *secret = secrets->data + at;

		size = strlen(secret);
		if (size < SHORTEST_SECRET || size >= SHORTEST_PIECE)
			continue;
		for (const char *echo = letters->text; (echo = strstr(echo, secret)); echo++)
			if (is_word(letters, echo - letters->text, size))
				mark(letters, echo - letters->text, size);
	}
}

static void mark_signatures(struct letters *letters, const char *text, size_t shortest)
{
	for (size_t i = 0; i < letters->count; i++) {
		size_t digits = strspn(text + letters->begin[i], HEX_DIGITS);

		if (digits >= shortest) {
			mark(letters, i, digits);
			i += digits - 1;
		}
	}
}

static void redact(char *text, size_t capacity, const struct sb_text *secrets, size_t shortest_hex)
{
	struct letters letters = { 0 };
	char original[SB_REDACT_SIZE];
	size_t from = 0, size = 0;

	snprintf(original, sizeof(original), "%s", text);
	find_letters(&letters, original);
	mark_pieces(&letters, secrets);
	mark_short_secrets(&letters, secrets);
	mark_signatures(&letters, original, shortest_hex);
	for (size_t i = 0; i < letters.count && size < capacity; i++) {
		if (!letters.is_secret[i])
			continue;
		if (i == 0 || !letters.is_secret[i - 1])
			size += snprintf(text + size, capacity - size, "%.*s[redacted]",
					 (int)(letters.begin[i] - from), original + from);
		from = letters.end[i];
	}
	if (size < capacity)
		snprintf(text + size, capacity - size, "%s", original + from);
}

void sb_redact(char *text, size_t capacity, const struct sb_text *secrets)
{
	redact(text, capacity, secrets, SHORTEST_HEX);
}

void sb_redact_name(char *text, size_t capacity, const struct sb_text *secrets)
{
	redact(text, capacity, secrets, SHORTEST_HEX_IN_NAME);
}
