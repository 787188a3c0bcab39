/* The type Run: a plan goes in as a dict, and is checked before any thread starts. */
#include "python/binding.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "block/block.h"
#include "files/job.h"
#include "s3/s3.h"

#define LONGEST_WAIT 1e9 /* seconds, which still fit the clock */

static const struct sb_engine *const engines[] = { &sb_block_engine, &sb_files_engine,
						   &sb_s3_engine, NULL };

static int copy_bytes(PyObject *value, struct sb_bytes *bytes)
{
	Py_buffer view;

	if (PyObject_GetBuffer(value, &view, PyBUF_SIMPLE) < 0)
		return -1;
	bytes->data = calloc(1, view.len + 1);
	if (bytes->data) {
		bytes->size = view.len;
		memcpy(bytes->data, view.buf, view.len);
	} else {
		PyErr_NoMemory();
	}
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
	wrong = sb_plan_check(&run->plan);
	if (!wrong)
		wrong = (*engine)->check(run);
	if (wrong) {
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

	if (!PyArg_ParseTuple(args, "sO", &name, &plan))
		return NULL;
	run = create_run(name, plan);
	if (!run)
		return NULL;
	self = PyType_GenericAlloc(type, 0);
	if (!self) {
		sb_run_drop(run);
		return NULL;
	}
	((struct sb_py_run *)self)->run = run;
	((struct sb_py_run *)self)->owner = getpid();
	/* With the GIL held, so that an engine's one-time set-up can't race with another's. */
	sb_run_spawn(run);
	return self;
}

static void run_dealloc(PyObject *self)
{
	PyTypeObject *type = Py_TYPE(self);

	/* A forked child has none of the run's threads, and one of them may have held its lock. */
	if (((struct sb_py_run *)self)->owner == getpid()) {
		sb_run_stop(sb_py_run_of(self), true);
		sb_run_drop(sb_py_run_of(self));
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
	happened = wait(sb_py_run_of(self),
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
	sb_run_release(sb_py_run_of(self), start);
	Py_RETURN_NONE;
}

static PyObject *run_stop(PyObject *self, PyObject *args)
{
	int at_once;

	if (!PyArg_ParseTuple(args, "p", &at_once))
		return NULL;
	sb_run_stop(sb_py_run_of(self), at_once);
	Py_RETURN_NONE;
}

static PyObject *run_sample(PyObject *self, PyObject *args)
{
	long long width;

	if (!PyArg_ParseTuple(args, "L", &width))
		return NULL;
	if (width <= 0)
		return PyErr_Format(PyExc_ValueError, "a sample needs a width");
	return PyBool_FromLong(sb_run_set_sample_width(sb_py_run_of(self), width));
}

static PyObject *run_log(PyObject *self, PyObject *args)
{
	unsigned source, records;
	int file;

	if (!PyArg_ParseTuple(args, "iII", &file, &source, &records))
		return NULL;
	sb_log_start(sb_py_run_of(self), file, source, records);
	Py_RETURN_NONE;
}

static PyObject *run_send(PyObject *self, PyObject *args)
{
	struct sb_run *run = sb_py_run_of(self);
	const char *message;
	Py_ssize_t size;

	if (!PyArg_ParseTuple(args, "y#", &message, &size))
		return NULL;
	if (run->engine->receive)
		run->engine->receive(run, message, size);
	Py_RETURN_NONE;
}

static PyMethodDef run_methods[] = {
	{ "ready", run_ready, METH_O, NULL },
	{ "release", run_release, METH_VARARGS, NULL },
	{ "wait", run_wait, METH_O, NULL },
	{ "stop", run_stop, METH_VARARGS, NULL },
	{ "send", run_send, METH_VARARGS, NULL },
	{ "collect", sb_py_collect, METH_NOARGS, NULL },
	{ "progress", sb_py_progress, METH_NOARGS, NULL },
	{ "sample", run_sample, METH_VARARGS, NULL },
	{ "log", run_log, METH_VARARGS, NULL },
	{ "take_recent", sb_py_take_recent, METH_VARARGS, NULL },
	{ "snapshot", sb_py_snapshot, METH_NOARGS, NULL },
	{ "take_request", sb_py_take_request, METH_NOARGS, NULL },
	{ "begin_request", sb_py_begin_request, METH_VARARGS, NULL },
	{ "report_progress", sb_py_report_progress, METH_VARARGS, NULL },
	{ "read_body", sb_py_read_body, METH_VARARGS, NULL },
	{ "write_reply", sb_py_write_reply, METH_VARARGS, NULL },
	{ "finish_request", sb_py_finish_request, METH_VARARGS, NULL },
	{ 0 },
};

PyObject *sb_py_run_type(PyObject *module)
{
	PyType_Slot slots[] = {
		{ Py_tp_new, run_new },
		{ Py_tp_dealloc, run_dealloc },
		{ Py_tp_methods, run_methods },
		{ 0 },
	};
	PyType_Spec spec = {
		.name = "storbench._engine.Run",
		.basicsize = sizeof(struct sb_py_run),
		.flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
		.slots = slots,
	};

	return PyType_FromModuleAndSpec(module, &spec, NULL);
}
