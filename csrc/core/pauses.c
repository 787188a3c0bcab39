#include "core/pauses.h"

/* A cgroup's throttle releases I/O every 100 ms, and TCP retransmits after 200 ms. */
#define SHORTEST (500 * SB_MILLISECOND)

static uint64_t length_of(const struct sb_pause *pause)
{
	return sb_since(pause->began, pause->ended);
}

static bool counts(const struct sb_pauses *pauses, const struct sb_pause *pause)
{
	return length_of(pause) >= SHORTEST && pause->ended >= pauses->from &&
	       pause->began < pauses->until;
}

static void add(struct sb_pauses *pauses, struct sb_pause pause)
{
	struct sb_pause *shortest = pauses->items;

	if (pauses->count < SB_MAX_PAUSES) {
		pauses->items[pauses->count++] = pause;
		return;
	}
	for (unsigned i = 1; i < SB_MAX_PAUSES; i++)
		if (length_of(&pauses->items[i]) < length_of(shortest))
			shortest = &pauses->items[i];
	if (length_of(shortest) < length_of(&pause))
		*shortest = pause;
}

/*
 * A pause ends with operations that began before their slice. Workers that kept going have handed
 * in their own slices by then, so `last_active` rules out a pause of one worker alone.
 */
void sb_pauses_note(struct sb_pauses *pauses, const struct sb_slice *slice, bool has_success)
{
	struct sb_pause pause = { SB_NEVER, SB_NEVER };

	for (unsigned i = 0; i < slice->carried_count; i++) {
		pause.began = sb_min(pause.began, slice->carried[i].began);
		pause.ended = sb_min(pause.ended, slice->carried[i].ended);
	}
	pause.began = sb_max(pause.began, sb_max(pauses->last_active, pauses->last_resumed));
	if (counts(pauses, &pause))
		add(pauses, pause);
	pauses->last_active = sb_max(pauses->last_active, slice->opens);
	if (has_success)
		pauses->last_success = sb_max(pauses->last_success, slice->opens);
	if (pauses->last_success > pauses->open.began)
		pauses->open = (struct sb_pause){ 0 };
}

void sb_pauses_note_open(struct sb_pauses *pauses, uint64_t since, uint64_t now)
{
	uint64_t began = sb_max(since, sb_max(pauses->last_success, pauses->last_resumed));
	struct sb_pause pause = { began, now };

	pauses->open = since && counts(pauses, &pause) ? pause : (struct sb_pause){ 0 };
}
