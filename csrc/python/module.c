/* The module, and its functions that need no run: probes, signing, redaction and signals. */
#include "python/binding.h"

#include <stdio.h>
#include <string.h>

#include "block/block.h"
#include "block/stamp.h"
#include "block/verify.h"
#include "core/shuffle.h"
#include "core/signals.h"
#include "s3/redact.h"
#include "s3/s3.h"
#include "s3/sigv4.h"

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

static PyObject *identify_block(PyObject *Py_UNUSED(module), PyObject *args)
{
	unsigned long long key, file, offset;
	struct sb_block_found found;
	const char *data;
	Py_ssize_t size;
	char *spare;

	if (!PyArg_ParseTuple(args, "y#KKK", &data, &size, &offset, &key, &file))
		return NULL;
	if (!size || size % SB_SECTOR)
		return PyErr_Format(PyExc_ValueError, "a block is made of whole sectors");
	if (!(spare = PyMem_Malloc(size)))
		return PyErr_NoMemory();
	found = sb_verify_identify(key, file, offset, data, size, spare);
	PyMem_Free(spare);
	return Py_BuildValue("KK", found.state, found.generation);
}

static PyObject *shuffled(PyObject *Py_UNUSED(module), PyObject *args)
{
	unsigned long long seed;
	struct sb_shuffle shuffle;
	PyObject *places;
	int count;

	if (!PyArg_ParseTuple(args, "iK", &count, &seed))
		return NULL;
	if (count < 1)
		return PyErr_Format(PyExc_ValueError, "there is nothing to shuffle");
	if (!(places = PyBytes_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(uint64_t))))
		return NULL;
	sb_shuffle_init(&shuffle, count, seed);
	for (int turn = 0; turn < count; turn++) {
		uint64_t place = sb_shuffle_at(&shuffle, turn);

		memcpy(PyBytes_AsString(places) + turn * sizeof(place), &place, sizeof(place));
	}
	return places;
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

static PyMethodDef module_methods[] = {
	{ "probe_queue", probe_queue, METH_VARARGS, NULL },
	{ "count_stamps", count_stamps, METH_VARARGS, NULL },
	{ "identify_block", identify_block, METH_VARARGS, NULL },
	{ "shuffled", shuffled, METH_VARARGS, NULL },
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
	PyObject *type = sb_py_run_type(module);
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
