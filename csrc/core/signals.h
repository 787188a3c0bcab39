/*
 * Catches signals that would end the process, so that its runs can clean up first. Python can
 * install a handler only on its main thread, and runs it only when that thread is free.
 */
#pragma once

#include <stdbool.h>

/*
 * Catches the signal if it has its default action. With `notify`, which must be async-signal-safe,
 * it replaces any action and calls that too. Returns whether the signal is caught now.
 */
bool sb_signal_catch(int number, int (*notify)(int));

/* Gives the signal its default action again, unless another handler has replaced ours. */
void sb_signal_release(int number);

/* Acts as if the signal had been caught. 0 only ends one sb_signal_wait(). */
void sb_signal_post(int number);

/* Waits for a signal or a post. */
void sb_signal_wait(void);

/* The first signal that this process caught, or 0. */
int sb_signal_caught(void);
