/* What a run has counted, as Python objects. All of it is read under the run's lock. */
#include "python/binding.h"

#include "core/worker.h"

/* Runs `read` under the run's lock, with no collection that could free a Run meanwhile. */
static PyObject *read_locked(PyObject *self, PyObject *(*read)(struct sb_run *, PyObject *),
			     PyObject *args)
{
	struct sb_run *run = sb_py_run_of(self);
	int collecting = PyGC_Disable();
	PyObject *value;

	pthread_mutex_lock(&run->lock);
	value = read(run, args);
	pthread_mutex_unlock(&run->lock);
	if (collecting)
		PyGC_Enable();
	return value;
}

static PyObject *take_outbox(struct sb_run *run, PyObject *Py_UNUSED(none))
{
	PyObject *bytes = PyBytes_FromStringAndSize(run->outbox.data, (Py_ssize_t)run->outbox.size);

	if (bytes)
		run->outbox.size = 0;
	return bytes;
}

PyObject *sb_py_collect(PyObject *self, PyObject *Py_UNUSED(none))
{
	return read_locked(self, take_outbox, NULL);
}

/* Messages may quote a server or a file name, so they cross as bytes. */
static PyObject *read_progress(struct sb_run *run, PyObject *Py_UNUSED(none))
{
	struct sb_totals sum = { 0 };

	for (int phase = 0; phase < SB_PHASES; phase++) {
		sum.ops += run->totals[phase].ops;
		sum.bytes += run->totals[phase].bytes;
		sum.errors += run->totals[phase].errors;
	}
	return Py_BuildValue("KKKy", sum.ops - run->syncs, sum.bytes, sum.errors, run->failure);
}

PyObject *sb_py_progress(PyObject *self, PyObject *Py_UNUSED(none))
{
	return read_locked(self, read_progress, NULL);
}

/* Takes over `item`; on failure releases the list too and returns NULL. */
static PyObject *append(PyObject *list, PyObject *item)
{
	if (!item || PyList_Append(list, item) < 0)
		Py_CLEAR(list);
	Py_XDECREF(item);
	return list;
}

static PyObject *list_counts(const struct sb_counts *counts, enum sb_phase phase)
{
	PyObject *list = PyList_New(0);

	for (unsigned i = 0; list && i < counts->used; i++) {
		const struct sb_count *count = &counts->items[i];

		list = append(list, Py_BuildValue("yKyy", count->name, count->by_phase[phase],
						  count->example ? count->example : "",
						  count->cause ? count->cause : ""));
	}
	return list;
}

/* `cells` is a table with a row for each interval. */
static PyObject *list_cells(const struct sb_cell *cells, unsigned intervals, unsigned series)
{
	PyObject *list = PyList_New(0);

	for (unsigned i = 0; list && cells && i < intervals * series; i++) {
		const struct sb_cell *cell = &cells[i];
		Py_ssize_t size = (Py_ssize_t)(sb_cell_buckets(cell) * sizeof(*cell->counts));

		if (cell->ops || cell->errors)
			list = append(list,
				      Py_BuildValue("II(KKKKKK)Iy#", i % series, i / series,
						    cell->ops, cell->bytes, cell->errors, cell->sum,
						    cell->min, cell->max, sb_bucket(cell->min),
						    cell->ops ? (char *)cell->counts : "", size));
	}
	return list;
}

static PyObject *take_recent(struct sb_run *run, PyObject *args)
{
	struct sb_recent *recent;
	unsigned long long tick;
	PyObject *cells;
	int is_measured;

	if (!PyArg_ParseTuple(args, "pK", &is_measured, &tick))
		return NULL;
	recent = &run->recent[is_measured ? SB_MEASURED : SB_WARMUP];
	if (!recent->rows)
		return PyList_New(0);
	if (sb_recent_advance(recent, tick))
		return PyErr_NoMemory();
	cells = list_cells(recent->older, 1, recent->series);
	sb_recent_clear(recent);
	return cells;
}

PyObject *sb_py_take_recent(PyObject *self, PyObject *args)
{
	return read_locked(self, take_recent, args);
}

static PyObject *describe_worker(const struct sb_worker *worker, enum sb_phase phase)
{
	const struct sb_usage *from = &worker->usage[phase], *to = from + 1;
	const struct sb_usage *first = &worker->usage[0], *last = &worker->usage[SB_PHASES];

	return Py_BuildValue(
		"(KKKKK)(KKKKKKKK)", to->time - from->time, to->user - from->user,
		to->system - from->system, worker->pacer.backlog,
		sb_since(from->run_delay, to->run_delay), worker->totals[phase].ops,
		worker->totals[phase].bytes, to->switches - from->switches,
		to->preemptions - from->preemptions, last->device_read - first->device_read,
		last->device_written - first->device_written, to->major_faults - from->major_faults,
		to->minor_faults - from->minor_faults);
}

static PyObject *list_workers(const struct sb_run *run, enum sb_phase phase)
{
	PyObject *list = PyList_New(0);

	for (unsigned i = 0; list && i < run->spawned; i++)
		if (run->workers[i].finished)
			list = append(list, describe_worker(&run->workers[i], phase));
	return list;
}

/* Operations and bytes of each series over all phases: what the storage itself saw. */
static PyObject *list_issued(const struct sb_run *run)
{
	PyObject *list = PyList_New(0);

	for (unsigned series = 0; list && series < run->plan.series; series++) {
		struct sb_totals sum = { 0 };

		for (int phase = 0; phase < SB_PHASES && run->timelines[phase].cells; phase++) {
			for (unsigned i = 0; i < SB_INTERVALS; i++) {
				struct sb_cell *cell =
					sb_timeline_cell(&run->timelines[phase], i, series);

				sum.ops += cell->ops;
				sum.bytes += cell->bytes;
			}
		}
		list = append(list, Py_BuildValue("KK", sum.ops, sum.bytes));
	}
	return list;
}

static PyObject *list_work(const struct sb_window *window)
{
	const struct sb_timeline *timeline = window->timeline;
	PyObject *list = PyList_New(0);

	for (unsigned i = 0; list && window->totals && i < timeline->series; i++) {
		const struct sb_window_totals *totals = &window->totals[i];
		struct sb_amount work[SB_INTERVALS];

		for (unsigned interval = 0; interval < SB_INTERVALS; interval++)
			work[interval] = sb_timeline_cell(timeline, interval, i)->work;
		list = append(list, Py_BuildValue("y#(dd)(dd)", work, (Py_ssize_t)sizeof(work),
						  totals->completed.ops, totals->completed.bytes,
						  totals->overrun.ops, totals->overrun.bytes));
	}
	return list;
}

static PyObject *describe_window(const struct sb_run *run)
{
	const struct sb_window *window = &run->window;
	uint64_t end = sb_min(window->end, run->ended); /* 0 while it runs */

	return Py_BuildValue("{sK sK sN}", "length", sb_since(window->begin, end), "overrun",
			     run->ended - end, "series", list_work(window));
}

static PyObject *pack_periods(const struct sb_period *periods, size_t count)
{
	return PyBytes_FromStringAndSize((const char *)periods,
					 (Py_ssize_t)(count * sizeof(*periods)));
}

/* The cells of every phase tell the usual latency, which is needed only to judge a pause. */
static PyObject *describe_pauses(const struct sb_run *run)
{
	const struct sb_pauses *pauses = &run->pauses;
	const struct sb_timeline *timelines = run->timelines;
	struct sb_period open[2];
	unsigned count =
		run->finished ? 0 : sb_pauses_open(pauses, sb_run_busy_since(run), sb_now(), open);
	bool is_needed = count || pauses->ended.count || pauses->suspensions.count;
	unsigned series = is_needed ? run->plan.series : 0;

	/* clang-format off */
	return Py_BuildValue("{sN sN sN sy# s[NNN]}",
		"ended", pack_periods(pauses->ended.items, pauses->ended.count),
		"open", pack_periods(open, count),
		"suspensions", pack_periods(pauses->suspensions.items, pauses->suspensions.count),
		"held", series ? (char *)pauses->held : "",
			(Py_ssize_t)(series * sizeof(*pauses->held)),
		"cells", list_cells(timelines[SB_WARMUP].cells, SB_INTERVALS, series),
			 list_cells(timelines[SB_MEASURED].cells, SB_INTERVALS, series),
			 list_cells(timelines[SB_COOLDOWN].cells, SB_INTERVALS, series));
	/* clang-format on */
}

static PyObject *read_snapshot(struct sb_run *run, PyObject *Py_UNUSED(none))
{
	enum sb_phase phase = sb_run_reported_phase(run);
	const struct sb_timeline *timeline = &run->timelines[phase];
	const struct sb_samples *samples = &run->samples;
	uint64_t begin = run->begins[phase], end = sb_min(sb_run_end(run), run->begins[phase + 1]);

	/* clang-format off */
	return Py_BuildValue("{sK sK sK sK sN sN sN sN sN sN sN sN sK s(Ky#) sN s(Ki)}",
		"began", begin,
		"elapsed", sb_since(begin, end),
		"interval", SB_TICK << timeline->shift,
		"monitor_cpu", run->monitor_cpu,
		"warmed", PyBool_FromLong(phase == SB_MEASURED),
		"abandoned", PyBool_FromLong(run->abandoned),
		"cells", list_cells(timeline->cells, SB_INTERVALS, timeline->series),
		"errors", list_counts(&run->errors, phase),
		"events", list_counts(&run->events, SB_MEASURED),
		"workers", list_workers(run, phase),
		"issued", list_issued(run),
		"window", describe_window(run),
		"suspended", run->suspended,
		"samples", samples->width, samples->rows ? (char *)samples->rows : "",
			   (Py_ssize_t)(samples->used * samples->series * sizeof(*samples->rows)),
		"pauses", describe_pauses(run),
		"log", run->log.kept, run->log.error);
	/* clang-format on */
}

PyObject *sb_py_snapshot(PyObject *self, PyObject *Py_UNUSED(none))
{
	return read_locked(self, read_snapshot, NULL);
}
