/* The only file that knows Python: a plan goes in, and snapshots of counters come out. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "block/block.h"
#include "block/stamp.h"
#include "core/signals.h"
#include "core/worker.h"
#include "files/job.h"
#include "s3/job.h"
#include "s3/redact.h"
#include "s3/s3.h"
#include "s3/sigv4.h"

#define MANY_BYTES 65536
#define LONGEST_WAIT 1e9 /* seconds, which still fit the clock */

static const struct sb_engine *const engines[] = { &sb_block_engine, &sb_files_engine,
						   &sb_s3_engine, NULL };

struct run_object {
	PyObject base;
	struct sb_run *run;
	pid_t owner;
};

static struct sb_run *run_of(PyObject *self)
{
	return ((struct run_object *)self)->run;
}

static int copy_bytes(PyObject *value, struct sb_bytes *bytes)
{
	Py_buffer view;

	if (PyObject_GetBuffer(value, &view, PyBUF_SIMPLE) < 0)
		return -1;
	bytes->data = calloc(1, view.len + 1);
	if (bytes->data)
		memcpy(bytes->data, view.buf, bytes->size = view.len);
	else
		PyErr_NoMemory();
	PyBuffer_Release(&view);
	return bytes->data ? 0 : -1;
}

static int read_fields(PyObject *plan, const struct sb_field *fields, void *destination)
{
	for (const struct sb_field *field = fields; field->name; field++) {
		PyObject *value = PyMapping_GetItemString(plan, field->name);
		void *place = (char *)destination + field->offset;

		if (!value)
			return -1;
		if (field->type == SB_FIELD_INTEGER)
			*(uint64_t *)place = PyLong_AsUnsignedLongLong(value);
		else if (field->type == SB_FIELD_REAL)
			*(double *)place = PyFloat_AsDouble(value);
		else
			copy_bytes(value, place);
		Py_DECREF(value);
		if (PyErr_Occurred())
			return -1;
	}
	return 0;
}

static struct sb_run *create_run(const char *name, PyObject *plan)
{
	const struct sb_engine *const *engine = engines;
	struct sb_run *run;
	const char *wrong;

	while (*engine && strcmp((*engine)->name, name) != 0)
		engine++;
	if (!*engine)
		return (void *)PyErr_Format(PyExc_ValueError, "no engine is called %s", name);
	run = sb_run_create(*engine);
	if (!run)
		return (void *)PyErr_NoMemory();
	if (read_fields(plan, sb_plan_fields, &run->plan) < 0 ||
	    read_fields(plan, (*engine)->fields, run->job) < 0) {
		sb_run_drop(run);
		return NULL;
	}
	if ((wrong = sb_plan_check(&run->plan)) || (wrong = (*engine)->check(run))) {
		sb_run_drop(run);
		return (void *)PyErr_Format(PyExc_ValueError, "the %s engine requires %s", name,
					    wrong);
	}
	return run;
}

static PyObject *run_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
	PyObject *plan, *self;
	struct sb_run *run;
	const char *name;

	if (!PyArg_ParseTuple(args, "sO", &name, &plan) || !(run = create_run(name, plan)))
		return NULL;
	self = PyType_GenericAlloc(type, 0);
	if (!self) {
		sb_run_drop(run);
		return NULL;
	}
	((struct run_object *)self)->run = run;
	((struct run_object *)self)->owner = getpid();
	/* With the GIL held, so that an engine's one-time set-up can't race with another's. */
	sb_run_spawn(run);
	return self;
}

static void run_dealloc(PyObject *self)
{
	PyTypeObject *type = Py_TYPE(self);

	/* A forked child has none of the run's threads, and one of them may have held its lock. */
	if (((struct run_object *)self)->owner == getpid()) {
		sb_run_stop(run_of(self), true);
		sb_run_drop(run_of(self));
	}
	PyObject_Free(self);
	Py_DECREF(type);
}

static PyObject *wait_without_gil(PyObject *self, PyObject *seconds,
				  bool (*wait)(struct sb_run *, uint64_t))
{
	double timeout = PyFloat_AsDouble(seconds);
	PyThreadState *state;
	bool happened;

	if (PyErr_Occurred())
		return NULL;
	state = PyEval_SaveThread();
	happened = wait(run_of(self),
			timeout > 0 ? (uint64_t)(fmin(timeout, LONGEST_WAIT) * SB_SECOND) : 0);
	PyEval_RestoreThread(state);
	return PyBool_FromLong(happened);
}

static PyObject *run_ready(PyObject *self, PyObject *seconds)
{
	return wait_without_gil(self, seconds, sb_run_wait_ready);
}

static PyObject *run_wait(PyObject *self, PyObject *seconds)
{
	return wait_without_gil(self, seconds, sb_run_wait_finished);
}

static PyObject *run_release(PyObject *self, PyObject *args)
{
	unsigned long long start;

	if (!PyArg_ParseTuple(args, "K", &start))
		return NULL;
	sb_run_release(run_of(self), start);
	Py_RETURN_NONE;
}

static PyObject *run_stop(PyObject *self, PyObject *args)
{
	int at_once;

	if (!PyArg_ParseTuple(args, "p", &at_once))
		return NULL;
	sb_run_stop(run_of(self), at_once);
	Py_RETURN_NONE;
}

/* Runs `read` under the run's lock, with no collection that could free a Run meanwhile. */
static PyObject *read_locked(PyObject *self, PyObject *(*read)(struct sb_run *, PyObject *),
			     PyObject *args)
{
	struct sb_run *run = run_of(self);
	int collecting = PyGC_Disable();
	PyObject *value;

	pthread_mutex_lock(&run->lock);
	value = read(run, args);
	pthread_mutex_unlock(&run->lock);
	if (collecting)
		PyGC_Enable();
	return value;
}

static PyObject *run_sample(PyObject *self, PyObject *args)
{
	long long width;

	if (!PyArg_ParseTuple(args, "L", &width))
		return NULL;
	if (width <= 0)
		return PyErr_Format(PyExc_ValueError, "a sample needs a width");
	return PyBool_FromLong(sb_run_set_sample_width(run_of(self), width));
}

static PyObject *run_log(PyObject *self, PyObject *args)
{
	unsigned source, records;
	int file;

	if (!PyArg_ParseTuple(args, "iII", &file, &source, &records))
		return NULL;
	sb_log_start(run_of(self), file, source, records);
	Py_RETURN_NONE;
}

static PyObject *run_send(PyObject *self, PyObject *args)
{
	struct sb_run *run = run_of(self);
	const char *message;
	Py_ssize_t size;

	if (!PyArg_ParseTuple(args, "y#", &message, &size))
		return NULL;
	if (run->engine->receive)
		run->engine->receive(run, message, size);
	Py_RETURN_NONE;
}

static PyObject *take_outbox(struct sb_run *run, PyObject *Py_UNUSED(none))
{
	PyObject *bytes = PyBytes_FromStringAndSize(run->outbox.data, (Py_ssize_t)run->outbox.size);

	if (bytes)
		run->outbox.size = 0;
	return bytes;
}

static PyObject *run_collect(PyObject *self, PyObject *Py_UNUSED(none))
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

static PyObject *run_progress(PyObject *self, PyObject *Py_UNUSED(none))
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

		list = append(list, Py_BuildValue("yKy", count->name, count->by_phase[phase],
						  count->example ? count->example : ""));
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

static PyObject *run_take_recent(PyObject *self, PyObject *args)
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

	return Py_BuildValue("{sN sN sN sy# s[NNN]}", "ended",
			     pack_periods(pauses->ended.items, pauses->ended.count), "open",
			     pack_periods(open, count), "suspensions",
			     pack_periods(pauses->suspensions.items, pauses->suspensions.count),
			     "held", series ? (char *)pauses->held : "",
			     (Py_ssize_t)(series * sizeof(*pauses->held)), "cells",
			     list_cells(timelines[SB_WARMUP].cells, SB_INTERVALS, series),
			     list_cells(timelines[SB_MEASURED].cells, SB_INTERVALS, series),
			     list_cells(timelines[SB_COOLDOWN].cells, SB_INTERVALS, series));
}

static PyObject *read_snapshot(struct sb_run *run, PyObject *Py_UNUSED(none))
{
	enum sb_phase phase = sb_run_reported_phase(run);
	const struct sb_timeline *timeline = &run->timelines[phase];
	const struct sb_samples *samples = &run->samples;
	uint64_t begin = run->begins[phase], end = sb_min(sb_run_end(run), run->begins[phase + 1]);

	return Py_BuildValue(
		"{sK sK sK sK sN sN sN sN sN sN sN sN sK s(Ky#) sN s(Ki)}", "began", begin,
		"elapsed", sb_since(begin, end), "interval", SB_TICK << timeline->shift,
		"monitor_cpu", run->monitor_cpu, "warmed", PyBool_FromLong(phase == SB_MEASURED),
		"abandoned", PyBool_FromLong(run->abandoned), "cells",
		list_cells(timeline->cells, SB_INTERVALS, timeline->series), "errors",
		list_counts(&run->errors, phase), "events", list_counts(&run->events, SB_MEASURED),
		"workers", list_workers(run, phase), "issued", list_issued(run), "window",
		describe_window(run), "suspended", run->suspended, "samples", samples->width,
		samples->rows ? (char *)samples->rows : "",
		(Py_ssize_t)(samples->used * samples->series * sizeof(*samples->rows)), "pauses",
		describe_pauses(run), "log", run->log.kept, run->log.error);
}

static PyObject *run_snapshot(PyObject *self, PyObject *Py_UNUSED(none))
{
	return read_locked(self, read_snapshot, NULL);
}

static struct sb_external *queue_of(PyObject *self)
{
	struct sb_run *run = run_of(self);

	if (run->engine != &sb_s3_engine || !((struct sb_s3_job *)run->job)->external)
		return (void *)PyErr_Format(PyExc_ValueError, "this run has no external transport");
	return &((struct sb_s3_job *)run->job)->queue;
}

/*
 * Among busy threads, getting the GIL back takes far longer than a short call does. So a call keeps
 * it, unless it would wait for the lock or for a file, or moves many bytes.
 */
static PyThreadState *lock_queue(PyObject *self, Py_ssize_t bytes)
{
	struct sb_s3_job *job = run_of(self)->job;
	PyThreadState *state;

	if (!job->files && bytes <= MANY_BYTES && pthread_mutex_trylock(&job->queue.lock) == 0)
		return NULL;
	state = PyEval_SaveThread();
	pthread_mutex_lock(&job->queue.lock);
	return state;
}

static void unlock_queue(struct sb_external *queue, PyThreadState *state)
{
	pthread_mutex_unlock(&queue->lock);
	if (state)
		PyEval_RestoreThread(state);
}

static PyObject *run_take_request(PyObject *self, PyObject *Py_UNUSED(none))
{
	struct sb_external *queue = queue_of(self);
	struct sb_order order = { 0 };
	PyThreadState *state;
	PyObject *value;
	bool taken;

	if (!queue)
		return NULL;
	state = lock_queue(self, 0);
	if (!state && !sb_external_has_request(queue))
		state = PyEval_SaveThread();
	taken = sb_external_take(queue, &order);
	unlock_queue(queue, state);
	value = taken ? Py_BuildValue("KKKy#", order.ticket, order.endpoint, order.body_size,
				      order.words.data, (Py_ssize_t)order.words.size - 1)
		      : Py_NewRef(Py_None);
	sb_text_free(&order.words);
	return value;
}

static PyObject *run_begin_request(PyObject *self, PyObject *args)
{
	struct sb_external *queue = queue_of(self);
	unsigned long long ticket;
	PyThreadState *state;
	bool wanted;

	if (!queue || !PyArg_ParseTuple(args, "K", &ticket))
		return NULL;
	state = lock_queue(self, 0);
	wanted = sb_external_begin(queue, ticket);
	unlock_queue(queue, state);
	return PyBool_FromLong(wanted);
}

static PyObject *run_report_progress(PyObject *self, PyObject *args)
{
	struct sb_external *queue = queue_of(self);
	unsigned long long ticket, bytes;
	PyThreadState *state;
	bool wanted;

	if (!queue || !PyArg_ParseTuple(args, "KK", &ticket, &bytes))
		return NULL;
	state = lock_queue(self, 0);
	wanted = sb_external_credit(queue, ticket, bytes);
	unlock_queue(queue, state);
	return PyBool_FromLong(wanted);
}

static PyObject *run_read_body(PyObject *self, PyObject *args)
{
	struct sb_external *queue = queue_of(self);
	unsigned long long ticket, offset;
	PyThreadState *state;
	PyObject *bytes;
	Py_ssize_t size;
	bool whole;
	char *out;

	if (!queue || !PyArg_ParseTuple(args, "KKn", &ticket, &offset, &size) ||
	    !(bytes = PyBytes_FromStringAndSize(NULL, size)))
		return NULL;
	out = PyBytes_AsString(bytes);
	state = lock_queue(self, size);
	whole = sb_external_read(queue, ticket, offset, out, size);
	unlock_queue(queue, state);
	if (whole)
		return bytes;
	Py_DECREF(bytes);
	Py_RETURN_NONE;
}

static PyObject *run_write_reply(PyObject *self, PyObject *args)
{
	struct sb_external *queue = queue_of(self);
	Py_ssize_t head_size, body_size;
	unsigned long long ticket;
	const char *head, *body;
	PyThreadState *state;
	bool wanted;

	if (!queue ||
	    !PyArg_ParseTuple(args, "Ky#y#", &ticket, &head, &head_size, &body, &body_size))
		return NULL;
	state = lock_queue(self, body_size);
	wanted = sb_external_write(queue, ticket, head, head_size, body, body_size);
	unlock_queue(queue, state);
	return PyBool_FromLong(wanted);
}

static PyObject *run_finish_request(PyObject *self, PyObject *args)
{
	struct sb_external *queue = queue_of(self);
	unsigned long long ticket;
	unsigned outcome, connections;
	PyThreadState *state;
	const char *error;

	if (!queue || !PyArg_ParseTuple(args, "KIsI", &ticket, &outcome, &error, &connections))
		return NULL;
	if (outcome >= SB_OUTCOMES)
		return PyErr_Format(PyExc_ValueError, "no outcome has the number %u", outcome);
	state = lock_queue(self, 0);
	sb_external_finish(queue, ticket, outcome, error, connections);
	unlock_queue(queue, state);
	Py_RETURN_NONE;
}

static PyObject *probe_queue(PyObject *Py_UNUSED(module), PyObject *args)
{
	const char *name;

	if (!PyArg_ParseTuple(args, "s", &name))
		return NULL;
	return PyLong_FromLong(-sb_block_probe(name));
}

static PyObject *count_stamps(PyObject *Py_UNUSED(module), PyObject *args)
{
	unsigned long long offset;
	struct sb_sectors sectors;
	const char *data;
	Py_ssize_t size;

	if (!PyArg_ParseTuple(args, "y#K", &data, &size, &offset))
		return NULL;
	sectors = sb_stamp_count(data, size, offset);
	return Py_BuildValue("KKK", sectors.stamped, sectors.zero, sectors.other);
}

static PyObject *s3_versions(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
	struct sb_s3_versions versions = sb_s3_versions();

	return Py_BuildValue("{ss ss ss}", "libcurl", versions.curl, "libcurl_tls", versions.tls,
			     "openssl", versions.crypto);
}

/* A converter for PyArg_ParseTuple(). The strings stay the tuple's. */
static int read_pairs(PyObject *tuple, void *destination)
{
	struct sb_pairs *pairs = destination;
	Py_ssize_t count = PyTuple_Size(tuple);

	if (count > SB_MAX_PAIRS)
		PyErr_Format(PyExc_ValueError, "a request has at most %d pairs", SB_MAX_PAIRS);
	for (; !PyErr_Occurred() && pairs->count < count; pairs->count++)
		PyArg_ParseTuple(PyTuple_GetItem(tuple, pairs->count), "ss",
				 &pairs->items[pairs->count].name,
				 &pairs->items[pairs->count].value);
	return !PyErr_Occurred();
}

static PyObject *sign(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct sb_text target = { 0 }, authorization = { 0 };
	struct sb_message message = { 0 };
	struct sb_signer signer = { 0 };
	const char *key, *secret;
	PyObject *signature;
	long long time;

	if (!PyArg_ParseTuple(args, "ssssLssO&O&s", &key, &secret, &signer.region, &signer.service,
			      &time, &message.method, &message.path, read_pairs, &message.query,
			      read_pairs, &message.headers, &message.payload_hash))
		return NULL;
	sb_signer_set_credentials(&signer, key, secret);
	sb_signer_set_time(&signer, time);
	signature = sb_sign(&signer, &message, &target, &authorization)
			    ? Py_BuildValue("ss", target.data, authorization.data)
			    : PyErr_NoMemory();
	sb_signer_free(&signer);
	sb_text_free(&target);
	sb_text_free(&authorization);
	return signature;
}

static PyObject *redact(PyObject *Py_UNUSED(module), PyObject *args)
{
	struct sb_text secrets = { 0 };
	char shown[SB_REDACT_SIZE];
	const char *text, *list;
	Py_ssize_t size;
	int is_name;
	bool failed;

	if (!PyArg_ParseTuple(args, "yy#p", &text, &list, &size, &is_name))
		return NULL;
	sb_secrets_add_all(&secrets, list, size);
	snprintf(shown, sizeof(shown), "%s", text);
	failed = secrets.failed;
	if (!failed)
		(is_name ? sb_redact_name : sb_redact)(shown, sizeof(shown), &secrets);
	sb_text_free(&secrets);
	return failed ? PyErr_NoMemory() : PyBytes_FromString(shown);
}

static PyObject *catch_signal(PyObject *Py_UNUSED(module), PyObject *args)
{
	int number, replace;

	if (!PyArg_ParseTuple(args, "ip", &number, &replace))
		return NULL;
	/* If Python has no handler for the signal, this call needs the GIL, and crashes without. */
	return PyBool_FromLong(sb_signal_catch(number, replace ? PyErr_SetInterruptEx : NULL));
}

static PyObject *with_signal(PyObject *args, void (*action)(int))
{
	int number;

	if (!PyArg_ParseTuple(args, "i", &number))
		return NULL;
	action(number);
	Py_RETURN_NONE;
}

static PyObject *release_signal(PyObject *Py_UNUSED(module), PyObject *args)
{
	return with_signal(args, sb_signal_release);
}

static PyObject *post_signal(PyObject *Py_UNUSED(module), PyObject *args)
{
	return with_signal(args, sb_signal_post);
}

static PyObject *wait_for_signal(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
	PyThreadState *state = PyEval_SaveThread();

	sb_signal_wait();
	PyEval_RestoreThread(state);
	Py_RETURN_NONE;
}

static PyObject *caught_signal(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
	return PyLong_FromLong(sb_signal_caught());
}

/* storbench/_engine.pyi says what these do. */
static PyMethodDef run_methods[] = {
	{ "ready", run_ready, METH_O, NULL },
	{ "release", run_release, METH_VARARGS, NULL },
	{ "wait", run_wait, METH_O, NULL },
	{ "stop", run_stop, METH_VARARGS, NULL },
	{ "send", run_send, METH_VARARGS, NULL },
	{ "collect", run_collect, METH_NOARGS, NULL },
	{ "progress", run_progress, METH_NOARGS, NULL },
	{ "sample", run_sample, METH_VARARGS, NULL },
	{ "log", run_log, METH_VARARGS, NULL },
	{ "take_recent", run_take_recent, METH_VARARGS, NULL },
	{ "snapshot", run_snapshot, METH_NOARGS, NULL },
	{ "take_request", run_take_request, METH_NOARGS, NULL },
	{ "begin_request", run_begin_request, METH_VARARGS, NULL },
	{ "report_progress", run_report_progress, METH_VARARGS, NULL },
	{ "read_body", run_read_body, METH_VARARGS, NULL },
	{ "write_reply", run_write_reply, METH_VARARGS, NULL },
	{ "finish_request", run_finish_request, METH_VARARGS, NULL },
	{ 0 },
};

static PyMethodDef module_methods[] = {
	{ "probe_queue", probe_queue, METH_VARARGS, NULL },
	{ "count_stamps", count_stamps, METH_VARARGS, NULL },
	{ "s3_versions", s3_versions, METH_NOARGS, NULL },
	{ "sign", sign, METH_VARARGS, NULL },
	{ "redact", redact, METH_VARARGS, NULL },
	{ "catch_signal", catch_signal, METH_VARARGS, NULL },
	{ "release_signal", release_signal, METH_VARARGS, NULL },
	{ "post_signal", post_signal, METH_VARARGS, NULL },
	{ "wait_for_signal", wait_for_signal, METH_NOARGS, NULL },
	{ "caught_signal", caught_signal, METH_NOARGS, NULL },
	{ 0 },
};

static int module_exec(PyObject *module)
{
	PyType_Slot slots[] = {
		{ Py_tp_new, run_new },
		{ Py_tp_dealloc, run_dealloc },
		{ Py_tp_methods, run_methods },
		{ 0 },
	};
	PyType_Spec spec = {
		.name = "storbench._engine.Run",
		.basicsize = sizeof(struct run_object),
		.flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
		.slots = slots,
	};
	PyObject *type = PyType_FromModuleAndSpec(module, &spec, NULL);
	int status = PyModule_AddObjectRef(module, "Run", type);

	Py_XDECREF(type);
	return status;
}

static PyModuleDef_Slot module_slots[] = { { Py_mod_exec, module_exec }, { 0 } };

static PyModuleDef module_definition = {
	.m_base = PyModuleDef_HEAD_INIT,
	.m_name = "storbench._engine",
	.m_methods = module_methods,
	.m_slots = module_slots,
};

PyMODINIT_FUNC PyInit__engine(void)
{
	return PyModuleDef_Init(&module_definition);
}
