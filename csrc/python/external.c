/* The calls by which Python's threads serve the S3 engine's external transport. */
#include "python/binding.h"

#include "s3/job.h"
#include "s3/s3.h"

#define MANY_BYTES 65536

static struct sb_external *queue_of(PyObject *self)
{
	struct sb_run *run = sb_py_run_of(self);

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
	struct sb_s3_job *job = sb_py_run_of(self)->job;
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

PyObject *sb_py_take_request(PyObject *self, PyObject *Py_UNUSED(none))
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

PyObject *sb_py_begin_request(PyObject *self, PyObject *args)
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

PyObject *sb_py_report_progress(PyObject *self, PyObject *args)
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

PyObject *sb_py_read_body(PyObject *self, PyObject *args)
{
	struct sb_external *queue = queue_of(self);
	unsigned long long ticket, offset;
	PyThreadState *state;
	PyObject *bytes;
	Py_ssize_t size;
	bool whole;
	char *out;

	if (!queue || !PyArg_ParseTuple(args, "KKn", &ticket, &offset, &size))
		return NULL;
	bytes = PyBytes_FromStringAndSize(NULL, size);
	if (!bytes)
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

PyObject *sb_py_write_reply(PyObject *self, PyObject *args)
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

PyObject *sb_py_finish_request(PyObject *self, PyObject *args)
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
