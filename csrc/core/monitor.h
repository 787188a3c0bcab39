/* The thread that gathers a run's counts, and ends it on a spent error budget or a hang. */
#ifndef SB_MONITOR_H
#define SB_MONITOR_H

struct sb_run;

/* Takes a struct sb_run, and drops one reference to it when the last worker is gone. */
void *sb_monitor_main(void *run);

/* Tells it that the last worker has exited. */
void sb_monitor_wake(struct sb_run *run);

#endif
