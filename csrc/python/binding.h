/*
 * The binding to Python. Only this directory includes Python.h, so the engines build and run
 * without an interpreter. storbench/_engine.pyi says what each function does.
 */
#ifndef SB_BINDING_H
#define SB_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "core/run.h"

struct sb_py_run {
	PyObject base;
	struct sb_run *run;
	pid_t owner; /* the process that has its threads */
};

static inline struct sb_run *sb_py_run_of(PyObject *self)
{
	return ((struct sb_py_run *)self)->run;
}

/* run.c: makes the type Run. */
PyObject *sb_py_run_type(PyObject *module);

/* snapshot.c: the methods of Run that read its counters. */
PyObject *sb_py_collect(PyObject *self, PyObject *none);
PyObject *sb_py_progress(PyObject *self, PyObject *none);
PyObject *sb_py_take_recent(PyObject *self, PyObject *args);
PyObject *sb_py_snapshot(PyObject *self, PyObject *none);

/* external.c: those that serve the external transport. */
PyObject *sb_py_take_request(PyObject *self, PyObject *none);
PyObject *sb_py_begin_request(PyObject *self, PyObject *args);
PyObject *sb_py_report_progress(PyObject *self, PyObject *args);
PyObject *sb_py_read_body(PyObject *self, PyObject *args);
PyObject *sb_py_write_reply(PyObject *self, PyObject *args);
PyObject *sb_py_finish_request(PyObject *self, PyObject *args);

#endif
