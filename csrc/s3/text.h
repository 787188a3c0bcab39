/* A string that grows and is reused, so that a request seldom allocates. */
#ifndef SB_S3_TEXT_H
#define SB_S3_TEXT_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Once memory has run out `failed` stays set, so a caller checks once, after its last append. */
struct sb_text {
	char *data;
	size_t size, capacity;
	bool failed;
};

bool sb_text_grow(struct sb_text *text, size_t more);
void sb_text_add_number(struct sb_text *text, uint64_t number, unsigned least_digits);

/* Percent-encodes all but A-Za-z0-9-._~ and, in a path, the slash. */
void sb_text_add_encoded(struct sb_text *text, const char *raw, bool is_path);

/* As the text of an XML element. A parser would turn a raw carriage return into a line feed. */
void sb_text_add_escaped(struct sb_text *text, const char *raw);

/* Wipes it first: it may hold credentials. */
void sb_text_free(struct sb_text *text);

static inline void sb_text_add_bytes(struct sb_text *text, const void *bytes, size_t size)
{
	if (text->size + size >= text->capacity && !sb_text_grow(text, size))
		return;
	memcpy(text->data + text->size, bytes, size);
	text->size += size;
	text->data[text->size] = '\0';
}

static inline void sb_text_add(struct sb_text *text, const char *string)
{
	sb_text_add_bytes(text, string, strlen(string));
}

static inline void sb_text_clear(struct sb_text *text)
{
	text->size = 0;
}

static inline const char *sb_text_string(const struct sb_text *text)
{
	return text->size ? text->data : "";
}

/* The next of several strings that lie end to end. */
static inline const char *sb_string_after(const char *string)
{
	return string + strlen(string) + 1;
}

#endif
